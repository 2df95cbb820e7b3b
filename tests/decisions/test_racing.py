import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_bnp.decisions import racing_thompson


def chance_of_best(weights):
    """By quadrature, from independent arms' densities on one grid."""
    mass = weights / weights.sum(axis=0)
    below = mass.cumsum(axis=0) - mass / 2
    chances = [mass[:, i] @ np.delete(below, i, axis=1).prod(axis=1) for i in range(len(mass.T))]
    return np.array(chances) / sum(chances)


def frequencies(prior, totals, pulls, races=600, **options):
    rng = np.random.default_rng(0)
    choices = [
        racing_thompson(prior, totals, pulls, random_seed=rng, **options) for _ in range(races)
    ]
    assert np.mean([choice.resolved for choice in choices]) > 0.9
    return np.bincount([choice.arm for choice in choices], minlength=len(pulls))


def agrees(counts, chances):
    return stats.chisquare(counts, counts.sum() * chances).pvalue > 0.001


def test_bernoulli_choices_follow_the_prior():
    totals, pulls, grid = [3, 6, 0], [5, 20, 0], np.linspace(0, 1, 2001)[1:-1, None]
    counts = frequencies(pm.LogitNormal.dist(-1.5, 0.5), totals, pulls)
    likelihood = stats.binom.pmf(totals, pulls, grid)
    prior = stats.norm.pdf(np.log(grid / (1 - grid)), -1.5, 0.5) / (grid * (1 - grid))
    assert agrees(counts, chance_of_best(prior * likelihood))
    assert not agrees(counts, chance_of_best(likelihood))


@pytest.mark.parametrize(
    ("prior", "totals", "pulls"),
    [
        (pm.Mixture.dist([0.8, 0.2], pm.Beta.dist([20, 140], [180, 60])), [1, 2, 0], [3, 4, 0]),
        (pm.Uniform.dist(0.01, 0.012), [1, 20, 0], [300, 1000, 0]),
        (pm.TruncatedNormal.dist(0.1, 0.01, lower=0, upper=1), [90, 80, 70], [100, 100, 100]),
    ],
    ids=["two modes", "narrow", "far from the data"],
)
@pytest.mark.slow
def test_awkward_priors(prior, totals, pulls):
    grid = np.linspace(0, 1, 50_001)[1:-1, None]
    logs = pm.logp(prior, grid).eval(mode="FAST_COMPILE") + stats.binom.logpmf(totals, pulls, grid)
    assert agrees(frequencies(prior, totals, pulls), chance_of_best(np.exp(logs - logs.max(0))))


def test_gaussian_choices_with_heavy_tails_and_an_unplayed_arm():
    totals, pulls, grid = np.array([4, 3, 0]), np.array([2, 9, 0]), np.linspace(-60, 60, 20_001)
    prior = pm.StudentT.dist(3, mu=[0, 0.5, -1], sigma=0.7)
    counts = frequencies(prior, totals, pulls, reward="gaussian", sigma=2)
    likelihood = np.exp((np.outer(grid, totals) - np.outer(grid**2, pulls) / 2) / 4)
    density = stats.t.pdf(grid[:, None], 3, [0, 0.5, -1], 0.7)
    assert agrees(counts, chance_of_best(density * likelihood))


@pytest.mark.slow
def test_correlated_prior():
    covariance = np.array([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]])
    totals, pulls = np.array([5.0, 0, 1]), np.array([4, 0, 2])
    counts = frequencies(
        pm.MvNormal.dist(np.zeros(3), covariance), totals, pulls, reward="gaussian"
    )
    posterior = np.linalg.inv(np.linalg.inv(covariance) + np.diag(pulls))
    draws = np.random.default_rng(1).multivariate_normal(posterior @ totals, posterior, 10**6)
    assert agrees(counts, np.bincount(draws.argmax(axis=1)) / 10**6)


def test_many_arms_cap_and_refusals():
    prior, none = pm.Beta.dist(20, 300), np.zeros(10)
    assert agrees(frequencies(prior, none, none, races=100), np.full(10, 0.1))
    capped = racing_thompson(prior, none, none, max_draws=10, random_seed=0)
    assert (capped.draws, capped.resolved) == (10, False)
    assert racing_thompson(prior, [1], [2], random_seed=0).resolved
    for arguments, message in [
        ((prior, [3, 0], [2, 2]), "between 0 and pulls"),
        ((prior, [1], [2, 2]), "one cell an arm"),
        ((stats.beta(1, 1), [1], [2]), "PyMC distribution"),
        ((pm.Poisson.dist(1), [1], [2]), "continuous"),
        ((pm.Beta.dist(pm.HalfNormal.dist(), 1), [1], [2]), "random parameters"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            racing_thompson(*arguments)
