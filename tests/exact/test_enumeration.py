import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_bnp.exact import enumerate_model

QUICK = {"compile_kwargs": {"mode": "FAST_COMPILE"}}


def test_joint_law_and_evidence_match_scipy():
    with pm.Model():
        z = pm.Bernoulli("z", [0.3, 0.6])
        c = pm.Categorical("c", [0.2, 0.5, 0.3])
        pm.Normal("y", z[0] + 2 * z[1] * c, pm.HalfNormal("s"), observed=1.4)
        law = enumerate_model(point={"s_log__": 0.0}, **QUICK)
    weights = np.array(
        [
            stats.bernoulli.pmf([a, b], [0.3, 0.6]).prod()
            * [0.2, 0.5, 0.3][c]
            * stats.norm.pdf(1.4, a + 2 * b * c)
            for a, b, c in itertools.product(range(2), range(2), range(3))
        ]
    )
    joint = (weights / weights.sum()).reshape(2, 2, 3)
    np.testing.assert_allclose(law.probabilities, joint.ravel())
    assert law.log_normalizer == pytest.approx(np.log(weights.sum() * stats.halfnorm.pdf(1)))
    np.testing.assert_allclose(law.marginal("z"), [joint.sum((1, 2)), joint.sum((0, 2))])
    np.testing.assert_array_equal(law.index(law.states), np.arange(12))
    assert law.index({"z": [0, 2], "c": 1}) == -1
    counts = np.bincount(law.index(law.draw(5000, 0)), minlength=12)
    assert stats.chisquare(counts, 5000 * joint.ravel()).pvalue > 0.001


@pytest.mark.parametrize(
    "declare",
    [
        lambda: pm.Binomial("x", pm.DiscreteUniform("n", 1, 4), 0.3),
        lambda: pm.DiscreteUniform("x", [-2, 1], [0, 4]),
        lambda: pm.BetaBinomial("x", n=4, alpha=1, beta=2),
        lambda: pm.HyperGeometric("x", N=9, k=5, n=3),
        lambda: pm.Multinomial("x", 3, [0.2, 0.3, 0.5]),
        lambda: pm.DirichletMultinomial("x", 2, [1.0, 2.0]),
        lambda: pm.OrderedLogistic("x", 0.2, [-1.0, 1.0]),
    ],
)
def test_known_ranges_hold_all_the_mass(declare):
    with pm.Model():
        declare()
        assert enumerate_model(**QUICK).log_normalizer == pytest.approx(0, abs=1e-9)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_cells_and_listed_support():
    with pm.Model():
        pm.Bernoulli("x", [0.2, 0.7], observed=np.ma.masked_equal([1, -1], -1))
        pm.Poisson("k", 2.0)
        with pytest.raises(ValueError, match="'k' has no known finite range"):
            enumerate_model()
        law = enumerate_model(support={"k": range(4)}, **QUICK)
    np.testing.assert_allclose(law.marginal("x_unobserved"), [[0.3, 0.7]])
    assert law.log_normalizer == pytest.approx(np.log(0.2 * stats.poisson.cdf(3, 2)))


def test_refusals():
    with pm.Model():
        z = pm.Bernoulli("z", 0.5, shape=2000)
        pm.Normal("m")
        for options, message in [
            ({}, "continuous"),
            ({"vars": [z]}, "must give a value"),
            ({"point": {"m": 0}}, "max_states"),
            ({"point": {"m": [0, 1]}}, "has shape"),
            ({"point": {"m": 0}, "support": {"z": [0.5]}}, "whole numbers"),
        ]:
            with pytest.raises(ValueError, match=message):
                enumerate_model(**options)
    with pm.Model():
        pm.Bernoulli("y", 0.0 * pm.Bernoulli("z", 0.5), observed=1)
        with pytest.raises(ValueError, match="probability zero"):
            enumerate_model(**QUICK)
