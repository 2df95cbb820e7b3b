import numpy as np
import pytest
from scipy import sparse, stats

from pymc_bnp.exact import gaussian_sum_product, sum_product

SIZES = [2, 3, 2, 4, 2, 3, 2, 2]
# A triple, factors nested in it, one pair twice, a second component and a free variable.
SCOPES = [(3,), (1, 0, 2), (2, 1), (3, 1), (1, 3), (4, 2), (6, 5), (0,)]


@pytest.mark.parametrize("seed", range(4))
def test_forest_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    weights = [rng.uniform(0.3, 2, [SIZES[v] for v in scope]) for scope in SCOPES]
    weights[1][1] = weights[5][0, 1] = 0
    operands = [item for pair in zip(weights, SCOPES, strict=True) for item in pair]
    joint = np.einsum(*operands, np.ones(2), [7], range(8))
    with np.errstate(divide="ignore"):
        factors = [(s, np.log(w) + 1000) for s, w in zip(SCOPES, weights, strict=True)]
    factors = [factors[i] for i in rng.permutation(len(factors))]
    law = sum_product(factors, sizes={7: 2})

    assert law.log_normalizer - 8000 == pytest.approx(np.log(joint.sum()))
    joint /= joint.sum()
    for variable in range(8):
        np.testing.assert_allclose(law.marginals[variable], np.einsum(joint, range(8), [variable]))
    for (scope, _), found in zip(factors, law.factor_marginals, strict=True):
        np.testing.assert_allclose(found, np.einsum(joint, range(8), scope))
    draws, counts = law.draw(200_000, rng), np.zeros(SIZES)
    np.add.at(counts, tuple(draws[variable] for variable in range(8)), 1)
    assert stats.chisquare(counts[joint > 0], 200_000 * joint[joint > 0]).pvalue > 0.001


@pytest.mark.parametrize("shape", ["chain", "star"])
@pytest.mark.slow
def test_a_hundred_thousand_nodes(shape):
    size, table = 100_000, np.array([[0.4, -0.4], [-0.4, 0.4]])
    law = sum_product([((i - 1 if shape == "chain" else 0, i), table) for i in range(1, size)])
    assert law.log_normalizer == pytest.approx(np.log(2) + (size - 1) * np.log(2 * np.cosh(0.4)))
    np.testing.assert_allclose(law.marginals[size - 1], 0.5)
    state = np.concatenate(list(law.draw(1, 0).values()))
    agree = state[1:] == (state[:-1] if shape == "chain" else state[0])
    assert agree.mean() == pytest.approx(1 / (1 + np.exp(-0.8)), abs=0.006)


@pytest.mark.parametrize(
    ("scopes", "ring"),
    [(["ra", "ab", "bc", "ca"], "abc"), (["rab", "bc", "ca"], "abc"), (["rab", "abc"], "ab")],
)
def test_a_cycle_is_named(scopes, ring):
    with pytest.raises(ValueError, match="cycle") as error:
        sum_product([(tuple(scope), np.zeros((2,) * len(scope))) for scope in scopes])
    assert set(str(error.value).split("'")[1::2]) == set(ring)


def test_bad_factors():
    for factors, message in [
        ({"a": [0, np.nan]}, "NaN"),
        ({("a", "a"): np.eye(2)}, "distinct"),
        ({("a", "b"): [0, 0]}, "axis"),
        ({"a": [0, 0, 0], ("a", "b"): np.eye(2)}, "'a' has 2 values"),
        ([("a", [0, -np.inf]), ("a", [-np.inf, 0])], "probability zero"),
    ]:
        with pytest.raises(ValueError, match=message):
            sum_product(factors)


def test_gaussian_forest_matches_dense_algebra():
    rng = np.random.default_rng(0)
    precision = np.diag(rng.uniform(2, 3, 7))
    for i, j in [(4, 0), (4, 2), (1, 4), (2, 6), (3, 5)]:
        precision[i, j] = precision[j, i] = rng.uniform(-1, 1)
    shift, covariance = rng.normal(size=7), np.linalg.inv(precision)
    law = gaussian_sum_product(precision, shift)
    np.testing.assert_allclose(law.mean, covariance @ shift)
    np.testing.assert_allclose(law.variance, np.diag(covariance))
    at_zero = stats.multivariate_normal(covariance @ shift, covariance).logpdf(np.zeros(7))
    assert law.log_normalizer == pytest.approx(-at_zero)
    np.testing.assert_allclose(np.cov(law.draw(100_000, rng).T), covariance, atol=0.01)
    np.testing.assert_allclose(gaussian_sum_product([[4]], 2).mean, 0.5)
    for matrix, message in [
        (np.eye(3) + 0.1, "cycle 0 - . - . - 0"),
        ([[1, 2], [2, 1]], "positive definite"),
        ([[1, 0.5], [0, 1]], "symmetric"),
    ]:
        with pytest.raises(ValueError, match=message):
            gaussian_sum_product(matrix)


def test_long_random_walk():
    size = 100_000
    diagonal, beside = np.r_[np.full(size - 1, 2.0), 1], -np.ones(size - 1)
    law = gaussian_sum_product(sparse.diags_array([beside, diagonal, beside], offsets=[-1, 0, 1]))
    np.testing.assert_allclose(law.variance, np.arange(1, size + 1))
