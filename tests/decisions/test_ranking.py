import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pymc_bnp.decisions import expected_precision, optimal_ranking


def chances(rng, shape):
    relevant, if_liked, if_not = rng.random((3, *shape))
    return relevant, if_liked, relevant * if_liked + (1 - relevant) * if_not


def test_precision_matches_simulated_users():
    rng = np.random.default_rng(0)
    a, b, r = chances(rng, (5,))
    liked = rng.random((200_000, 5)) < a
    rated = rng.random(liked.shape) < np.where(liked, b, (r - a * b) / (1 - a))
    trained = rated & (rng.random(liked.shape) < 0.7)
    ranking = np.array([3, 0, 4, 1])
    shown = np.arange(len(liked)), ranking[trained[:, ranking].argmin(axis=1)]
    for precision, hits in [("true", liked & ~trained), ("observed", liked & rated & ~trained)]:
        found = expected_precision(ranking, a, b, r, train_share=0.7, precision=precision)
        assert found == pytest.approx(hits[shown].mean(), abs=0.004)


@pytest.mark.parametrize("precision", ["true", "observed"])
@pytest.mark.parametrize("shape", [(5,), (2, 5)])
def test_no_permutation_is_better(precision, shape):
    rng, options = np.random.default_rng(1), {"train_share": 0.9, "precision": precision}
    for _ in range(20):
        inputs = chances(rng, shape)
        orders = [optimal_ranking(*inputs, **options), *itertools.permutations(range(5))]
        scores = [expected_precision(order, *inputs, **options).mean() for order in orders]
        assert scores[0] == pytest.approx(max(scores), rel=1e-10)


def test_no_swap_improves_a_long_ranking_from_labelled_draws():
    inputs = chances(np.random.default_rng(2), (1, 3, 30))
    labelled = [xr.DataArray(x, dims=["chain", "draw", "item"]).T for x in inputs]
    order = optimal_ranking(*labelled, train_share=0.9)
    best = expected_precision(order, *inputs, train_share=0.9).mean()
    for i in range(29):
        other = np.r_[order[:i], order[i + 1], order[i], order[i + 2 :]]
        assert expected_precision(other, *inputs, train_share=0.9).mean() <= best + 1e-13


def test_edges_and_refusals():
    assert optimal_ranking([0.9, 0.2], [1, 0.5], [1, 0.5], train_share=1).tolist() == [1, 0]
    series = pd.Series([0.2, 0.4], ["a", "b"])
    for arguments, message in [
        (([0, 0], series, 0.5, 0.5), "distinct"),
        (([0], [0.9], [0.9], [0.1]), "rated must lie between 0.81 and 0.91 for item 0"),
        (([0], [np.nan], 0.5, 0.5), "relevant must hold probabilities"),
        (([0], series, series[::-1], series), "same order"),
        (([0], series, [0.5] * 3, 0.5), "shapes"),
    ]:
        with pytest.raises(ValueError, match=message):
            expected_precision(*arguments, train_share=0.8)
