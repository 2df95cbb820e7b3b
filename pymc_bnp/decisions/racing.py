"""Thompson sampling under any prior, by a race (after Zhou, Zhu and Zhuo, 2018)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.distribution import support_point
from pymc.pytensorf import rvs_in_graph
from scipy.special import betaln, softmax

from pymc_bnp.arguments import one_of, positive_number, whole_number

_BATCH = 512
_REWARDS = ("bernoulli", "gaussian")


@dataclass(frozen=True)
class Choice:
    """The outcome of a race.

    Attributes
    ----------
    arm : int
        The arm to play.
    draws : int
        The importance draws that the race took.
    resolved : bool
        False if it reached `max_draws` first; `arm` is then the leader so far.
    """

    arm: int
    draws: int
    resolved: bool


def racing_thompson(
    prior: Any,
    totals: ArrayLike,
    pulls: ArrayLike,
    *,
    reward: str = "bernoulli",
    sigma: ArrayLike = 1.0,
    confidence: float = 0.95,
    tolerance: float = 0.1,
    max_draws: int = 100_000,
    random_seed: Any = None,
) -> Choice:
    """Pick each arm with about the posterior probability that its mean reward is the largest.

    Each arm's probability, times Gumbel noise, is estimated by importance sampling until one arm
    leads. This is an approximation: with probability `confidence`, the winner's score is within a
    share `tolerance` of the best. The empirical Bernstein bounds behind that statement take the
    largest weight seen as the largest possible.

    Parameters
    ----------
    prior : PyMC distribution
        Of the mean rewards, made with ``.dist``: a scalar one for independent, like arms, or a
        vector with one cell for each arm. Reuse the object, since it is compiled once. For
        Bernoulli rewards it is truncated to (0, 1).
    totals, pulls : array
        For each arm, the sum of its rewards and the number of times it was played.
    reward : {"bernoulli", "gaussian"}
    sigma : float or array
        The known standard deviation of a Gaussian reward.
    confidence, tolerance : float
        When the race stops, as above.
    max_draws : int
        A cap on the race, which near ties and degenerate weights would prolong.
    random_seed : int or Generator, optional
    """
    risk = 1 - positive_number("confidence", confidence, 1 - 1e-12)
    tolerance = positive_number("tolerance", tolerance, 1)
    max_draws = whole_number("max_draws", max_draws, 2)
    family = _BernoulliArms if one_of("reward", reward, _REWARDS) == "bernoulli" else _GaussianArms
    totals, pulls = np.asarray(totals, float), np.asarray(pulls, float)
    if totals.ndim != 1 or totals.shape != pulls.shape or not totals.size:
        raise ValueError(
            f"totals and pulls need one cell an arm, got {totals.shape}, {pulls.shape}"
        )
    if not np.isfinite([totals, pulls]).all() or (pulls < 0).any() or totals[pulls == 0].any():
        raise ValueError("totals and pulls must be finite, pulls >= 0, and an unplayed total 0")
    if not isinstance(prior, pt.TensorVariable) or prior.owner is None:
        raise TypeError(
            f"prior must be a PyMC distribution, like pm.Beta.dist(2, 5), got {prior!r}"
        )
    log_prior, centre = _compile(prior)
    count = len(totals)
    if centre.shape not in ((), (1,), (count,)):
        raise ValueError(f"prior has shape {centre.shape}, but there are {count} arms")
    rng = np.random.default_rng(random_seed)
    arms = family(totals, pulls, sigma, centre)
    _fit(arms, log_prior, rng)

    noise = np.exp(rng.gumbel(size=count))
    looks = 1 + max(0, math.ceil(math.log2(max_draws / _BATCH)))
    surprise = math.log(4 * count * looks / risk)
    winners, log_weights = np.empty(0, int), np.empty(0)
    while True:
        goal = min(max_draws, max(_BATCH, 2 * len(winners)))
        while len(winners) < goal:
            size = min(goal - len(winners), max(_BATCH, 2**20 // count))
            means, logs = _weigh(arms, log_prior, size, rng)
            winners = np.append(winners, means.argmax(axis=1))
            log_weights = np.append(log_weights, logs.sum(axis=1))
        if log_weights.max() == -np.inf:
            raise ValueError("No draw fell where prior is positive: is its support too narrow?")
        weights = np.exp(log_weights - log_weights.max())
        mean, square = (np.bincount(winners, weights**power, count) / goal for power in (1, 2))
        variance = np.maximum(square - mean**2, 0)
        radius = np.sqrt(2 * variance * surprise / (goal - 1)) + 7 * surprise / (3 * (goal - 1))
        leader = int(np.argmax(noise * mean))
        rival = np.delete(noise * (mean + radius), leader).max(initial=0)
        resolved = noise[leader] * max(0, mean[leader] - radius[leader]) >= (1 - tolerance) * rival
        if resolved or goal == max_draws:
            return Choice(leader, goal, bool(resolved))


class _BernoulliArms:
    """Proposals: a fitted Beta and, as the wide one, the posterior under a uniform prior."""

    def __init__(self, totals: np.ndarray, pulls: np.ndarray, sigma: Any, centre: Any) -> None:
        if ((totals < 0) | (totals > pulls)).any():
            raise ValueError("With Bernoulli rewards, totals must lie between 0 and pulls")
        self.wide = self.fitted = totals + 1, pulls - totals + 1
        self.variance = self.wide[0] * self.wide[1] / ((pulls + 2) ** 2 * (pulls + 3))

    def fit(self, mean: np.ndarray, variance: np.ndarray) -> None:
        size = np.maximum(mean * (1 - mean) / variance - 1, 0.5)
        self.fitted, self.variance = (mean * size, (1 - mean) * size), variance

    def draw(self, wide: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shapes = (np.where(wide, *pair) for pair in zip(self.wide, self.fitted, strict=True))
        return rng.beta(*shapes).clip(1e-300, 1 - 1e-16)

    def log_densities(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the likelihood and the fitted and wide densities."""
        hit, miss = np.log(x), np.log1p(-x)
        fitted, wide = (
            (a - 1) * hit + (b - 1) * miss - betaln(a, b) for a, b in (self.fitted, self.wide)
        )
        return wide, fitted, wide


class _GaussianArms:
    """Proposals: a fitted Gaussian and a Cauchy, whose tails cover an unplayed arm's prior."""

    def __init__(self, totals: np.ndarray, pulls: np.ndarray, sigma: Any, centre: Any) -> None:
        sigma = np.asarray(sigma, float)
        if sigma.shape not in ((), pulls.shape) or not ((sigma > 0) & (sigma < np.inf)).all():
            raise ValueError("sigma must be one positive number, or one for each arm")
        self.precision = pulls / sigma**2
        self.average = np.divide(totals, pulls, out=np.zeros(len(pulls)) + centre, where=pulls > 0)
        self.fit(self.average, sigma**2 / np.maximum(pulls, 1))

    def fit(self, mean: np.ndarray, variance: np.ndarray) -> None:
        self.mean, self.variance = mean, variance

    def draw(self, wide: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_normal(wide.shape)
        z[wide] = rng.standard_cauchy(wide.sum())
        return self.mean + np.sqrt(self.variance) * z

    def log_densities(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the likelihood and the fitted and wide densities, the last two times the scale."""
        square = (x - self.mean) ** 2 / self.variance
        likelihood = -self.precision * (x - self.average) ** 2 / 2
        return likelihood, -(square + math.log(2 * math.pi)) / 2, -np.log(math.pi * (1 + square))


@lru_cache(maxsize=16)
def _compile(prior: Any) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
    """Return the log-density of rows of mean rewards, and a typical value."""
    if not prior.dtype.startswith("float"):
        raise ValueError("prior must be a continuous distribution")
    means = pt.matrix("means")
    density = pm.logp(prior, means, warn_rvs=False)
    if rvs_in_graph(density):
        raise ValueError("prior has random parameters: give it fixed ones, or use pm.Mixture")
    try:
        centre = support_point(prior)
    except NotImplementedError:
        centre = pt.zeros(prior.shape)
    return pm.compile([means], density), centre.eval(mode="FAST_COMPILE")


def _weigh(arms: Any, log_prior: Callable, size: int, rng: Any) -> tuple[np.ndarray, np.ndarray]:
    """Draw mean rewards, with log weights: a column for each arm if the prior factorises."""
    count = len(arms.variance)
    share = 1 / (count + 4)
    means = arms.draw(rng.random((size, count)) < share, rng)
    likelihood, fitted, wide = arms.log_densities(means)
    logs = likelihood - np.logaddexp(math.log1p(-share) + fitted, math.log(share) + wide)
    prior = log_prior(means)
    if not (prior < np.inf).all():
        raise ValueError("prior has a log-density that is NaN or +inf: check its parameters")
    return means, logs + prior if prior.ndim == 2 else (logs.sum(axis=1) + prior)[:, None]


def _fit(arms: Any, log_prior: Callable, rng: np.random.Generator) -> None:
    """Match each arm's proposal to its posterior, or the weights degenerate as arms are added."""
    for _ in range(20):
        means, logs = _weigh(arms, log_prior, _BATCH, rng)
        # Where the prior's support was missed, equal weights on wide draws widen the search.
        weights = softmax(np.where(np.isinf(logs).all(axis=0), 0, logs), axis=0)
        effective = 1 / (weights**2).sum(axis=0)
        mean = (weights * means).sum(axis=0)
        variance = (weights * (means - mean) ** 2).sum(axis=0)
        # Few effective draws understate the spread, so they keep some of the old one.
        arms.fit(mean, 1.05 * variance + arms.variance / (1 + effective) ** 2)
        if effective.min() > _BATCH / 4 and np.isfinite(logs).any(axis=0).all():
            return
