import numpy as np
import pytest

from pymc_bnp.ising.draws import draw_spins
from pymc_bnp.ising.elimination import NO_ELIMINATION, moments, plan_elimination
from pymc_bnp.ising.graphs import read_graph
from tests.ising.oracle import COUPLING, EDGES, FIELD, fit, log_law

SIGNS = np.array([1, -1, -1, 1, -1, 1])
CASES = {
    "frustrated": (COUPLING, FIELD),
    "no field": (abs(COUPLING), 0 * FIELD),
    "agreeing field": (abs(COUPLING), abs(FIELD)),
    "relabelled": (abs(COUPLING) * SIGNS[EDGES].prod(axis=1), abs(FIELD) * SIGNS),
}


def draw(edges, coupling, field, count, plan=NO_ELIMINATION, sweeps=0):
    seeds = np.random.default_rng(1).integers(2**62, size=count)
    return draw_spins(seeds, coupling, np.tile(field, (count, 1)), edges, *plan, sweeps)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("plan", [NO_ELIMINATION, plan_elimination(EDGES, 6, 2**20)])
def test_exact_draws_have_the_joint_law(case, plan):
    coupling, field = CASES[case]
    draws = draw(EDGES, coupling, field, 60_000, plan)
    assert fit(draws, log_law(EDGES, coupling, field)) > 1e-3
    assert fit(draws, log_law(EDGES, 1.05 * coupling, field)) < 1e-6


def test_sweeps_approach_the_law():
    assert fit(draw(EDGES, COUPLING, FIELD, 20_000, sweeps=1), log_law()) < 1e-6
    assert fit(draw(EDGES, COUPLING, FIELD, 20_000, sweeps=30), log_law()) > 1e-3


@pytest.mark.parametrize(("strength", "field"), [(0.44, 0.0), (0.9, 0.0), (0.6, 0.01)])
def test_a_grid_is_drawn_at_and_below_the_critical_temperature(strength, field):
    edges = read_graph((10, 10)).edges
    coupling, fields = np.full(len(edges), strength), np.full(100, field)
    _, products, means = moments(*plan_elimination(edges, 100, 2**20), coupling, fields[None])
    spins = draw(edges, coupling, fields, 2000)
    for found, exact in ((spins[:, edges].prod(axis=-1), products), (spins, means)):
        totals = found.sum(axis=1)
        assert abs(totals.mean() - exact.sum()) < 4 * totals.std() / np.sqrt(2000)


def test_a_spin_glass_is_refused():
    edges = read_graph((20, 20)).edges
    coupling = np.random.default_rng(0).choice([-3.0, 3.0], len(edges))
    with pytest.raises(RuntimeError, match="approximate_sweeps"):
        draw(edges, coupling, np.zeros(400), 1)
