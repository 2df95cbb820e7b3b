import pytest

from examples import appliances

CLEAN = "Time,Aggregate,Kettle\n" + "".join(f"2024-03-01 10:0{i},{i}.5,{i}\n" for i in range(4))


@pytest.mark.slow
def test_appliances_are_told_apart(tmp_path):
    figure = str(tmp_path / "figure.png")
    scores = appliances.main(["--draws", "30", "--figure", figure])
    assert (scores["F1"] > 0.9).all()


def test_a_file_as_a_spreadsheet_saves_it(tmp_path):
    header, *rows = CLEAN.replace(",", ";").replace(".", ",").splitlines()
    text = "\r\n".join([header.upper(), *rows[::-1], ";;"]).replace("2024-03-01", "1/3/2024")
    (path := tmp_path / "power.csv").write_text(text, encoding="utf-8-sig")
    record = appliances.read(path, "%d/%m/%Y %H:%M", ",")
    assert record["Aggregate"].tolist() == [0.5, 1.5, 2.5, 3.5]
    assert str(record.index[0]) == "2024-03-01 10:00:00"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2024-03-01", "01/03/2024", "--time-format"),
        ("2.5", "off", "'Aggregate' holds 'off'"),
        ("10:03", "10:05", "evenly spaced"),
        ("Aggregate", "Total", "first line"),
    ],
)
def test_faults_of_a_file_are_named(tmp_path, capsys, old, new, message):
    (path := tmp_path / "power.csv").write_text(CLEAN.replace(old, new))
    with pytest.raises(SystemExit):
        appliances.main(["--data", str(path)])
    assert message in capsys.readouterr().err
