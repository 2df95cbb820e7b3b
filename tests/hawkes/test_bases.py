from functools import partial

import numpy as np
import pytest

import pymc_bnp as bnp

FAMILIES = [
    bnp.cosine_basis,
    partial(bnp.cosine_basis, stretch=2.0),
    bnp.gaussian_basis,
    bnp.exponential_basis,
]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("lags", "size"), [(1, 1), (10, 1), (3, 3), (10, 3), (200, 6)])
def test_functions_are_distributions_over_all_lags(family, lags, size):
    basis = family(lags, size)
    assert basis.shape == (lags, size) and basis.min() >= 0 and basis.any(axis=1).all()
    np.testing.assert_allclose(basis.sum(axis=0), 1)
    assert (np.diff(np.arange(lags) @ basis) > 0).all()


def test_known_values():
    np.testing.assert_array_equal(bnp.identity_basis(4), np.eye(4))
    np.testing.assert_allclose(bnp.exponential_basis(2, scales=1 / np.log(3)), [[0.75], [0.25]])
    np.testing.assert_allclose(bnp.cosine_basis(4, 2)[:, 1], [0, 0.25, 0.5, 0.25], atol=1e-15)


def test_more_functions_than_lags_are_refused():
    with pytest.raises(ValueError, match="size must be at most 2"):
        bnp.cosine_basis(2, 3)
