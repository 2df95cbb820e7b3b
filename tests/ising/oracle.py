"""The Ising law by brute force, and a test of draws against it."""

import itertools

import numpy as np
from scipy import stats
from scipy.special import logsumexp

# A square with a diagonal and a tail, so there is an odd cycle; node 5 stands alone.
EDGES = np.array([[0, 1], [0, 2], [0, 3], [1, 2], [2, 3], [3, 4]])
COUPLING = np.array([0.5, -0.7, 0.3, 0.9, -0.2, 0.6])
FIELD = np.array([0.3, -0.4, 0.1, 0.0, 0.6, -0.5])


def all_spins(nodes):
    return np.array(list(itertools.product((-1, 1), repeat=nodes)))


def energies(spins, edges, coupling, field):
    products = spins[..., edges[:, 0]] * spins[..., edges[:, 1]]
    return (products * coupling).sum(-1) + (spins * field).sum(-1)


def log_law(edges=EDGES, coupling=COUPLING, field=FIELD):
    values = energies(all_spins(len(field)), edges, coupling, field)
    return values - logsumexp(values)


def fit(draws, logs):
    """Return the p-value of independent draws, in either coding, under a joint law."""
    numbers = (draws > 0) @ 2 ** np.arange(draws.shape[1])[::-1]
    counts, expected = np.bincount(numbers, minlength=logs.size), np.exp(logs) * len(draws)
    bins = np.where(expected < 10, expected.argmax(), np.arange(logs.size))
    counts, expected = np.bincount(bins, counts), np.bincount(bins, expected)
    return stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue
