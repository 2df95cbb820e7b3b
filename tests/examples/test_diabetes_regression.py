import pytest

from examples.diabetes_regression import main


@pytest.mark.slow
def test_the_three_fits(tmp_path):
    selection, errors = main(["--draws", "150", "--figures", str(tmp_path)])
    assert (selection.loc[["bmi", "s5"], "probability"] > 0.95).all()
    assert selection.loc["age", "probability"] < 0.2 and errors.between(45, 60).all()
    assert len(list(tmp_path.glob("*.png"))) == 2
