"""The regression's posterior from its definition, with dense n by n matrices."""

import itertools
import math

import numpy as np
import pytensor
import pytest
from scipy.special import softmax


@pytest.fixture(autouse=True)
def uncompiled():
    """Evaluate PyTensor's graphs in Python; the kernels under test are compiled all the same."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def data(rows=25, columns=6, seed=0):
    """Return correlated columns on different scales, and a response that some of them explain."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    y = 3 + 0.9 * X[:, 0] - 0.6 * X[:, 2] + rng.normal(size=rows)
    return X * rng.uniform(0.5, 3, columns) + rng.normal(0, 5, columns), y


def prior_covariance(X, included, g=None, slab_scale=None):
    """Return the included coefficients' prior covariance over sigma^2, or None if singular."""
    chosen = np.asarray(included, bool)
    centred = (X - X.mean(axis=0))[:, chosen]
    if slab_scale is not None:
        return np.diag(np.broadcast_to(slab_scale, chosen.shape)[chosen] ** 2.0)
    if chosen.any() and np.linalg.matrix_rank(centred, tol=1e-8) < chosen.sum():
        return None
    return g * np.linalg.inv(centred.T @ centred)


def log_likelihood(X, y, included, **prior):
    """Integrate N(intercept, sigma^2 V) over a flat intercept and 1 / sigma^2."""
    covariance = prior_covariance(X, included, **prior)
    if covariance is None:
        return -np.inf
    centred, ones = (X - X.mean(axis=0))[:, np.asarray(included, bool)], np.ones(len(y))
    V = np.eye(len(y)) + centred @ covariance @ centred.T
    precision, half = np.linalg.inv(V), (len(y) - 1) / 2
    total = ones @ precision @ ones
    squares = y @ precision @ y - (ones @ precision @ y) ** 2 / total
    volume = np.linalg.slogdet(V)[1] + math.log(total)
    return math.lgamma(half) - half * math.log(math.pi * squares) - volume / 2


def enumerate_models(X, y, log_prior, **prior):
    """Return every vector of bits, and its posterior probability."""
    states = np.array(list(itertools.product((0, 1), repeat=X.shape[1])))
    return states, softmax([log_likelihood(X, y, z, **prior) + log_prior(z) for z in states])


def bernoulli(chance):
    return lambda z: np.sum(np.log(np.where(z, chance, 1 - np.asarray(chance))))


def moments(X, y, included, **prior):
    """Return the posterior mean and covariance of (intercept, coefficients), and E sigma^2."""
    design = np.column_stack([np.ones(len(y)), X[:, np.asarray(included, bool)]])
    precision = design.T @ design
    precision[1:, 1:] += np.linalg.inv(prior_covariance(X, included, **prior))
    mean = np.linalg.solve(precision, design.T @ y)
    variance = (y @ y - mean @ precision @ mean) / (len(y) - 3)
    return mean, variance * np.linalg.inv(precision), variance
