import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_bnp as bnp
from tests.hawkes import oracle
from tests.hawkes.oracle import BASIS, uncompiled  # noqa: F401

COUNTS = oracle.one_edge()
QUIET = {"progressbar": False, "random_seed": 0}


@pytest.mark.parametrize("network", ["erdos_renyi", "stochastic_block"])
def test_the_batch_elbo_never_falls(network):
    counts = oracle.simulate(1500, **oracle.process(1, nodes=5))
    with pm.Model():
        mask = np.arange(25).reshape(5, 5) % 7 != 0
        bnp.NetworkHawkes("h", counts, BASIS, network, mask=mask, trials=[500, 1000])
        idata = bnp.fit_hawkes(tolerance=1e-6, **QUIET)
    elbo = idata["fit"]["elbo"].values
    assert np.diff(elbo).min() > -1e-8 and elbo[-1] > elbo[0] + 5
    assert not idata["posterior"]["h_adjacency"].values[..., ~mask].any()


def test_the_elbo_lies_just_below_the_evidence():
    # Each event's parent is nearly certain here, so the bound is nearly tight.
    counts = np.zeros((400, 1), int)
    counts[10::50] = counts[11::100] = 1
    with pm.Model():
        bnp.NetworkHawkes("h", counts, [1.0], density=0.3, background=pm.Gamma.dist(2, 50))
        elbo = bnp.fit_hawkes(spike=(1, 100), **QUIET)["fit"]["elbo"].values[-1]
    background, weight = np.meshgrid(np.arange(0.5, 300) / 3000, np.arange(0.5, 1500) / 1000)
    logs = 8 * np.log(background) + 4 * np.log(background + weight) - 400 * background - 12 * weight
    prior = 0.3 * stats.gamma.pdf(weight, 2, scale=1 / 14) + 0.7 * stats.expon.pdf(weight, 0, 0.01)
    logs += np.log(prior) + stats.gamma.logpdf(background, 2, scale=1 / 50)
    assert 0 < special.logsumexp(logs) - np.log(3e6) - elbo < 0.3


@pytest.mark.parametrize("method", ["batch", "stochastic"])
def test_the_summaries_read_a_fit(method):
    with pm.Model():
        bnp.NetworkHawkes("h", COUNTS, BASIS)
        idata = bnp.fit_hawkes(method, 300, batch_size=128, **QUIET)
        again = bnp.fit_hawkes(method, 300, batch_size=128, **QUIET)
    assert idata["posterior"].to_dataset().equals(again["posterior"].to_dataset())
    weight = bnp.summarize_network(idata).weight
    np.testing.assert_allclose(weight, [[0, 0.5, 0], [0, 0, 0], [0, 0, 0]], atol=0.08)
    assert bnp.score_hawkes(idata, oracle.one_edge(1000, 1))["bits_per_event"] > 0.03


def test_a_declared_model_with_transposed_variables(capsys):
    with pm.Model():
        bits = pm.Bernoulli("bits", pm.Beta("density", 1, 3), shape=(3, 3))
        weights = pm.Deterministic("effective", (bits * pm.Gamma("slab", 2, 5, shape=(3, 3))).T)
        bnp.DiscreteHawkes("y", pm.Gamma("rate", 1, 1), weights, BASIS, observed=COUNTS)
        with pytest.warns(UserWarning, match="not converged"):
            means = bnp.fit_hawkes(iterations=20, random_seed=0)["posterior"].mean("draw")
    assert means["effective"][0, 0, 1] == pytest.approx(0.5, abs=0.1)
    assert means["bits"][0, 1, 0] == 1 and means["rate"].item() == pytest.approx(0.15, abs=0.02)
    assert "Fitting" in capsys.readouterr().out


def test_a_model_that_is_not_conjugate_is_refused():
    with pm.Model(), pytest.raises(ValueError, match=r"use pm\.sample.*h_positions"):
        bnp.NetworkHawkes("h", COUNTS, BASIS, "latent_distance")
        bnp.fit_hawkes()


@pytest.mark.parametrize(("iterations", "forgetting"), [(300, 1.0), (40, 0.5)])
def test_small_or_few_steps_are_reported(iterations, forgetting):
    with pm.Model(), pytest.warns(UserWarning, match="not converged.*lower forgetting"):
        bnp.NetworkHawkes("h", COUNTS, BASIS)
        fit = bnp.fit_hawkes("stochastic", iterations, forgetting=forgetting, **QUIET)["fit"]
    assert fit["edge_probability"][0, 1] > 0.99
