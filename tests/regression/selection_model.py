"""One model whose data and priors the tests replace, so that its kernels compile once."""

import functools

import numpy as np
import pymc as pm

import pymc_bnp as bnp
from tests.regression import oracle

CHANCES = np.array([0.3, 0.6, 0.2, 0.5, 0.4, 0.25])


@functools.cache
def build(slab):
    """Six bits with a coupled prior, and a seventh column that is forced in."""
    X, y = oracle.data(5, 7)
    with pm.Model() as model:
        scale = pm.LogNormal("scale", 0.5, 0.7)
        z = pm.Bernoulli("z", CHANCES, shape=6)
        pm.Potential("coupling", 0.7 * (z[1:] * z[:-1]).sum())
        prior = {"slab_scale" if slab else "g": scale}
        X, y = pm.Data("X", X), pm.Data("response", y)
        bnp.SpikeSlabRegression("y", X, z, forced=[6], observed=y, **prior)
    return model


def log_prior(z):
    return oracle.bernoulli(CHANCES)(z[:6]) + 0.7 * z[1:6] @ z[:5] if z[6] else -np.inf


def awkward_model(slab):
    """Return it with five rows, a repeated column, a dependent one and a constant one."""
    X, y = oracle.data(5, 7)
    X[:, 1], X[:, 3], X[:, 5] = X[:, 0], X[:, 2] - 0.5 * X[:, 4], 2.0
    pm.set_data({"X": X, "response": y}, model=build(slab))
    return build(slab), X, y


def plain_model(slab, seed=0):
    X, y = oracle.data(5, 7, seed)
    pm.set_data({"X": X, "response": y}, model=build(slab))
    return build(slab), X, y
