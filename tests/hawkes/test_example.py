import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.hawkes import oracle
from tests.hawkes.oracle import uncompiled  # noqa: F401

pytestmark = pytest.mark.slow
main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "hawkes_network.py"))["main"]


def test_flights(tmp_path):
    score = main(["--days", "30", "--airlines", "3", "--draws", "50", "--figures", str(tmp_path)])
    assert score["bits_per_event"] > 0.3 and len(list(tmp_path.glob("*.png"))) == 4


def test_a_file_of_events(tmp_path, capsys):
    times, nodes = np.nonzero(oracle.one_edge())
    path = tmp_path / "events.csv"
    pd.DataFrame({"t": times, "node": np.array(["007", "NA", "x"])[nodes]}).to_csv(path)
    main(["--csv", str(path), "--time", "t", "--bin-width", "1", "--method", "batch"])
    assert "007 NA 1.000" in " ".join(capsys.readouterr().out.split())
    with pytest.raises(SystemExit):
        main(["--csv", str(path), "--bin-width", "1"])
    assert "column 'time'" in capsys.readouterr().err
