import runpy
from pathlib import Path

import pytest

import pymc_bnp as bnp

SCRIPT = Path(__file__).parents[2] / "examples" / "digits_collapsed.py"


@pytest.mark.slow
def test_digits_fit_better_than_their_mean_and_fill_the_columns(tmp_path):
    figure = tmp_path / "digits.png"
    arguments = ["--images", "80", "--columns", "6", "--draws", "40", "--figure", str(figure)]
    with pytest.warns(bnp.FullColumnsWarning):
        idata = runpy.run_path(str(SCRIPT))["main"](arguments)
    around_mean = idata.observed_data["Y"].var("image").mean() ** 0.5
    assert idata.posterior["sigma"].mean() < 0.85 * around_mean
    assert figure.stat().st_size
