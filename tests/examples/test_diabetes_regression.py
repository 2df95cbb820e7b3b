import runpy
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_three_fits(tmp_path):
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples/diabetes_regression.py"))[
        "main"
    ]
    selection, errors = main(["--draws", "150", "--figures", str(tmp_path)])
    assert (selection.loc[["bmi", "s5"], "probability"] > 0.95).all()
    assert selection.loc["age", "probability"] < 0.2 and errors.between(45, 60).all()
    assert len(list(tmp_path.glob("*.png"))) == 2
