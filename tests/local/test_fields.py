"""Quadratic terms keep local fields, however they are spelled, and stay exact."""

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from scipy import sparse

import pymc_bnp as bnp
from tests.local.comparison import compare_with_pymc, full_log_density, wander


def has_fields(variables, model):
    return bnp.explain(variables, model=model)["reason"].str.contains("local fields")


def test_spellings_of_quadratic_terms():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.4, shape=(3, 4))
        level = pm.DiscreteUniform("level", -2, 1, shape=4)
        spin, flat = 2 * z - 1, z.ravel()
        coupling, sigma = pm.Normal("coupling"), pm.HalfNormal("sigma")
        bonds = (spin[1:] * spin[:-1]).sum() + (spin * pt.roll(spin, 1, axis=1)).sum()
        pm.Potential("lattice", coupling * bonds + (rng.normal(size=(3, 4)) * spin).sum())
        pm.Potential("dense", flat @ rng.normal(size=(12, 12)) @ flat)
        pm.Potential("bipartite", (z @ rng.normal(size=(4, 4)) * level).sum() / 3)
        matrix = sparse.random(12, 12, 0.2, format="csr", rng=rng)
        pm.Potential("sparse", flat @ pytensor.sparse.dot(matrix, flat - 0.5))
        pm.Potential("budget", -((z.sum(axis=0) - level) ** 2.0))
        padded = pt.concatenate([[1], level, z[0]])
        pm.Potential("differences", -pt.sqr(padded[1:] - padded[:-1]).sum() * sigma)
        design = pm.Data("design", rng.normal(size=(6, 4)))
        pm.Normal("y", design @ level + coupling, sigma, observed=rng.normal(size=6))
    fields = has_fields([z, level], model)
    assert set(fields.index[~fields]) == {"z", "level"}

    target, _ = compare_with_pymc(model, [z, level])
    pm.set_data({"design": rng.normal(size=(6, 4))}, model=model)
    wander(target, model.initial_point(), full_log_density(model), rng)


def test_terms_that_fields_cannot_hold_are_left_alone():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.4, shape=5)
        pm.Potential("penalty", (z[1:] * z[:-1] * np.array([-1e30, 0.3, 0.2, 1])).sum())
        pm.Potential("cubic", (z[2:] * z[1:-1] * z[:-2]).sum())
        pm.Potential("random", (pm.Normal("couplings", shape=4) * z[1:] * z[:-1]).sum())
        pm.Potential("linear", (np.arange(5.0) * z).sum())
    assert not has_fields([z], model).any()


@pytest.mark.parametrize("predictors, expected", [(20, True), (3000, False)])
def test_a_gram_matrix_is_formed_only_if_it_is_no_larger_than_the_model(predictors, expected):
    design = np.random.default_rng(0).normal(size=(30, predictors))
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.1, shape=predictors)
        pm.Normal("y", design @ z, observed=np.zeros(30))
    assert has_fields([z], model)["y"] == expected
