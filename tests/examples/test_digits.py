import pytest

import pymc_bnp as bnp
from examples import digits, digits_collapsed

pytestmark = pytest.mark.slow
SMALL = ["--images", "80", "--columns", "6", "--draws", "40", "--figure"]


def fits_better_than_the_mean(idata):
    around_mean = idata.observed_data["Y"].var("image").mean() ** 0.5
    return idata.posterior["sigma"].mean() < 0.85 * around_mean


def test_explicit_loadings_need_no_recomputed_term(tmp_path, capsys):
    idata = digits.main([*SMALL, str(figure := tmp_path / "digits.png")])
    printed = capsys.readouterr().out
    assert "derived" in printed and "recomputed" not in printed
    assert fits_better_than_the_mean(idata) and figure.stat().st_size


def test_integrated_loadings_fill_the_columns(tmp_path):
    with pytest.warns(bnp.FullColumnsWarning):
        idata = digits_collapsed.main([*SMALL, str(figure := tmp_path / "digits.png")])
    assert fits_better_than_the_mean(idata) and figure.stat().st_size
