import numpy as np
import pytest
from scipy.special import logsumexp

from pymc_bnp.ising.elimination import moments, plan_elimination
from pymc_bnp.ising.graphs import read_graph
from tests.ising.oracle import all_spins, energies


@pytest.mark.parametrize(("density", "scale"), [(0, 1), (0.15, 1), (0.4, 1), (1, 1), (0.5, 400)])
def test_normalizer_and_moments_match_enumeration(density, scale):
    rng, spins = np.random.default_rng(0), all_spins(10)
    edges = np.argwhere(np.triu(rng.random((10, 10)) < density, 1))
    coupling, fields = rng.normal(0, scale, len(edges)), rng.normal(0, scale, (2, 10))
    found = moments(*plan_elimination(edges, 10, 2**20), coupling, fields)
    for field, total, products, means in zip(fields, *found, strict=True):
        logs = energies(spins, edges, coupling, field)
        law = np.exp(logs - logsumexp(logs))
        assert total == pytest.approx(logsumexp(logs))
        assert means == pytest.approx(law @ spins, abs=1e-9)
        assert products == pytest.approx(law @ spins[:, edges].prod(axis=-1), abs=1e-9)


def test_a_long_ring_has_its_closed_form():
    edges, t = read_graph((20_000,), periodic=True).edges, np.tanh(0.8)
    plan = plan_elimination(edges, 20_000, 2**20)
    total, products, _ = moments(*plan, np.full(20_000, 0.8), np.zeros((1, 20_000)))
    assert total[0] == pytest.approx(20_000 * np.log(2 * np.cosh(0.8)))
    np.testing.assert_allclose(products, t)


def test_a_shuffled_grid_is_planned_up_to_the_budget():
    for side, tractable in ((12, True), (16, False)):
        names = np.random.default_rng(0).permutation(side**2)
        plan = plan_elimination(names[read_graph((side, side)).edges], side**2, 2**20)
        assert (plan is not None) == tractable
