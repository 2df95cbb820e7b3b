import numpy as np
import pytest
from scipy import optimize, sparse

from pymc_bnp import exact


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    proposal = rng.random((5, 5))
    proposal[0, 1] = 0
    return proposal / proposal.sum(axis=1, keepdims=True), rng.dirichlet(np.ones(5))


@pytest.mark.parametrize("rule", ["metropolis", "barker", lambda r: r / np.hypot(1, r)])
def test_every_rule_is_reversible_and_below_metropolis(problem, rule):
    proposal, target = problem
    kernel = exact.metropolis_map(sparse.csr_array(proposal), 7 * target, rule)
    np.testing.assert_allclose(target[:, None] * kernel, (target[:, None] * kernel).T)
    np.testing.assert_allclose(exact.stationary_distribution(kernel), target)
    best = exact.metropolis_map(proposal, target)
    assert exact.peskun_dominates(best, kernel)
    assert exact.peskun_dominates(kernel, best) == (rule == "metropolis")
    assert exact.spectral_gap(best) >= exact.spectral_gap(kernel) - 1e-12


def test_no_reversible_kernel_is_nearer_by_linear_programming(problem):
    proposal, target = problem
    flow, (x, y) = target[:, None] * proposal, np.triu_indices(5, 1)
    # Unknowns: the flow on each pair, and its distance from the proposal's flow each way.
    one, zero = np.eye(10), np.zeros((10, 10))
    touches = (np.arange(5)[:, None] == x) | (np.arange(5)[:, None] == y)
    rows = [[one, -one, zero], [-one, -one, zero], [one, zero, -one], [-one, zero, -one]]
    matrix = np.block([*rows, [touches, np.zeros((5, 20))]])
    limits = np.concatenate([flow[x, y], -flow[x, y], flow[y, x], -flow[y, x], target])
    least = optimize.linprog(np.repeat([0, 1, 1], 10), matrix, limits).fun
    kernel = exact.metropolis_map(proposal, target)
    assert exact.kernel_distance(proposal, kernel, target) == pytest.approx(least)


def test_variance_is_the_sum_of_autocovariances_without_reversibility(problem):
    kernel, values = problem
    law = np.linalg.matrix_power(kernel, 200)[0]
    centred = values - law @ values
    lags = [law @ (centred * (np.linalg.matrix_power(kernel, k) @ centred)) for k in range(100)]
    assert exact.asymptotic_variance(kernel, values) == pytest.approx(2 * sum(lags) - lags[0])


def test_periodic_reducible_impossible_and_tiny_states():
    assert exact.spectral_gap([[0.9, 0.1], [0.3, 0.7]]) == pytest.approx(0.4)
    assert exact.spectral_gap([[0, 1], [1, 0]]) == pytest.approx(2)
    assert exact.spectral_gap([[0, 1], [1, 0]], absolute=True) == pytest.approx(0)
    assert exact.spectral_gap(np.eye(2)) == 0
    target = np.array([1, 0, 1e-200, 3]) / 4
    kernel = exact.metropolis_map(np.full((4, 4), 0.25), target)
    np.testing.assert_allclose(exact.stationary_distribution(kernel), target, rtol=1e-9)
    assert exact.spectral_gap(kernel, target) == pytest.approx(1 / 3)


def test_refusals(problem):
    proposal, target = problem
    for call, message in [
        (lambda: exact.metropolis_map(proposal, target, np.sqrt), "must lie in"),
        (lambda: exact.metropolis_map(proposal, target, lambda r: min(1, r * r)), "satisfy"),
        (lambda: exact.metropolis_map(proposal.T, target), "sum to 1"),
        (lambda: exact.metropolis_map(proposal, np.log(target)), "non-negative"),
        (lambda: exact.spectral_gap(proposal, target), "invariant"),
        (lambda: exact.asymptotic_variance(np.eye(2), [0, 1]), "reducible"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
