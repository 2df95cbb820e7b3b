import numpy as np
import pandas as pd
import pytest

from examples import hawkes_network as example
from tests.hawkes import oracle
from tests.hawkes.oracle import uncompiled  # noqa: F401

main = example.main


@pytest.mark.slow
def test_flights(tmp_path):
    score = main(["--days", "30", "--airlines", "3", "--draws", "50", "--figures", str(tmp_path)])
    assert score["bits_per_event"] > 0.3 and len(list(tmp_path.glob("*.png"))) == 4


@pytest.mark.slow
def test_a_file_of_events(tmp_path, capsys):
    times, nodes = np.nonzero(oracle.one_edge())
    path = tmp_path / "events.csv"
    pd.DataFrame({"t": times, "node": np.array(["007", "NA", "x"])[nodes]}).to_csv(path)
    main(["--csv", str(path), "--time", "t", "--bin-width", "1", "--method", "batch"])
    assert "007 NA 1.000" in " ".join(capsys.readouterr().out.split())
    with pytest.raises(SystemExit):
        main(["--csv", str(path), "--bin-width", "1"])
    assert "column 'time'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\ufeffTime;NODE; Trial\r\n2024-03-01 10:00;a;1\r\n;;\r\n2024-03-02 10:00;b;2\r\n", ""),
        (
            "day\tat\tnode\ttrial\n1/3/2024\t10:00\ta\t1\n2/3/2024\t10:00\tb\t2\n",
            "--time day at --time-format %d/%m/%Y_%H:%M",
        ),
        ("time;node;trial\n1.000,5;a;1\n2,5;b;2\n", "--decimal-comma --bin-width 0.5"),
    ],
)
def test_other_spellings_of_a_file(tmp_path, text, options):
    (path := tmp_path / "events.csv").write_text(text, encoding="utf-8")
    arguments = ["--csv", str(path), *(word.replace("_", " ") for word in options.split())]
    counts = example.read_counts(example.parse_arguments(arguments)[1])
    assert counts.values.tolist() == [[1, 0], [0, 1]]
    assert counts["trial"].values.tolist() == ["1", "2"]
    assert counts["time"].values[0] in (1000.5, np.datetime64("2024-03-01T10:00"))
