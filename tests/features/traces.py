"""Traces with known answers, made without sampling."""

import arviz as az
import numpy as np
import xarray as xr

ROWS, COLUMNS = 60, 8
# Features 0 and 1 are both in most rows, so plain overlap would confuse them.
OWNED = (np.random.default_rng(0).random((ROWS, 3)) < [0.9, 0.75, 0.2]).astype(int)
SHAPES = np.array([[1.0, 0, 0, 2], [0, -1, 0, 0], [0, 0, 3, 1]])


def shuffled_trace(chains=4, draws=200):
    """Three features in other columns at every draw; rows 0 to 4 unsure of the last; singletons."""
    rng = np.random.default_rng(1)
    Z = np.zeros((chains, draws, ROWS, COLUMNS), int)
    loadings = rng.normal(size=(chains, draws, COLUMNS, 4))
    Z[..., :3], loadings[:, :, :3] = OWNED, SHAPES
    Z[:, :, :5, 2] = rng.integers(2, size=(chains, draws, 5))
    for at in np.ndindex(chains, draws):
        Z[at][rng.integers(ROWS), 3] = rng.random() < 0.5
        order = rng.permutation(COLUMNS)
        Z[at], loadings[at] = Z[at][:, order], loadings[at][order]
    return az.from_dict(
        {
            "posterior": {"Z": Z, "loadings": loadings, "unnamed": loadings[..., 0]},
            "sample_stats": {"bnp_logp": rng.normal(size=(chains, draws))},
        },
        dims={"Z": ["row", "feature"], "loadings": ["feature", "pixel"]},
        coords={"row": [f"${row}^" for row in range(ROWS)]},
    )


def reopened(idata, folder):
    idata.to_netcdf(folder / "trace.nc")
    return xr.open_datatree(folder / "trace.nc")
