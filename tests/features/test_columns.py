import numpy as np
import pytest
from scipy import stats

import pymc_bnp as bnp


@pytest.mark.parametrize(("c", "s"), [(1, 0), (3.5, 0), (0.7, 0.4), (-0.2, 0.5), (2, 1e-6)])
def test_the_width_is_the_first_that_the_prior_rarely_fills(c, s):
    rows = np.arange(499)
    mean = 1 + np.cumprod((rows + c + s) / (rows + c + 1)).sum()
    for alpha in (2.0, np.array([0.5, 1, 4])):
        columns = bnp.choose_columns(alpha, 500, c, s, tolerance=0.01)
        full = [np.mean(stats.poisson.sf(k - 1, alpha * mean)) for k in (columns, columns - 1)]
        assert full[0] <= 0.01 < full[1]


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="alpha"):
        bnp.choose_columns(-1, 10)
    with pytest.raises(ValueError, match="rows"):
        bnp.choose_columns(1, 0)
    with pytest.raises(TypeError, match="must be numbers"):
        bnp.choose_columns("many", 10)
