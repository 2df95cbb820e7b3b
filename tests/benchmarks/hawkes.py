"""The networks have about four edges a node and 0.05 events a cell, and are fitted with three
cosines over ten lags. The peer is pyhawkes 0.3.1. A stochastic step sees 1,024 bins. Coverage is
over 40 networks of ten nodes from the prior, and counts only edges that are present, with intervals
given presence. Blocks are five planted ones of ten nodes, scored by the adjusted Rand index on
three networks.
"""

import json
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import pymc_bnp as bnp
from pymc_bnp.hawkes.structure import find_structures
from pymc_bnp.hawkes.variational import start_field, stochastic_step
from tests.benchmarks.memory import in_new_process, peak_gigabytes
from tests.benchmarks.tables import print_parts

SIZES = {"20 nodes, 50,000 bins": (20, 50_000), "50 nodes, 100,000 bins": (50, 100_000)}
BASIS = bnp.cosine_basis(10, 3)
DECAY = np.exp(-np.arange(10) / 3)
QUIET = {"chains": 1, "progressbar": False, "compute_convergence_checks": False, "quiet": True}


def simulate(rng, weights, background, bins):
    """Simulate with an exponential response, which the fitted basis only approximates."""
    rate = np.full((bins + 10, len(weights)), background)
    counts = np.zeros((bins, len(weights)), int)
    for now in range(bins):
        counts[now] = rng.poisson(rate[now])
        if counts[now].any():
            rate[now + 1 : now + 11] += np.outer(DECAY / DECAY.sum(), counts[now] @ weights)
    return counts


def hawkes_counts(nodes, bins, seed=0):
    """Return about 0.05 events a cell from about four edges a node, and the true weights."""
    rng = np.random.default_rng(seed)
    weights = (rng.random((nodes, nodes)) < 4 / nodes) * rng.gamma(3, 1, (nodes, nodes))
    weights *= 0.5 * nodes / weights.sum()
    return simulate(rng, weights, 0.025, bins), weights


def network_model(counts, **options):
    with pm.Model() as model:
        bnp.NetworkHawkes("h", counts, BASIS, **options)
    return model


def seconds_each(action, repeats):
    for _ in range(repeats):
        action()
    start = time.process_time()
    for _ in range(repeats):
        action()
    return (time.process_time() - start) / repeats


def sweep_seconds(model, repeats):
    step, point = bnp.HawkesGibbs(model=model, rng=0), model.initial_point()
    return seconds_each(lambda: point.update(step.step(point)[0]), repeats)


def peer_seconds(counts):
    # Setting this variable turns off the peer's fast path.
    environment = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "counts.npy"), counts)
        command = [os.environ["PYHAWKES_PYTHON"], Path(__file__).with_name("hawkes_peer.py"), path]
        output = subprocess.check_output(command, env=environment | {"MPLBACKEND": "Agg"})
    return json.loads(output.splitlines()[-1])


def speed():
    for label, size in SIZES.items():
        counts, _ = hawkes_counts(*size)
        model, rng = network_model(counts), np.random.default_rng(0)
        field = start_field(model, find_structures(model)[0], (0.1, 100.0))
        sweep = sweep_seconds(model, 30)
        step = seconds_each(partial(stochastic_step, field, rng, 1024, 0.1), 200)
        peer = peer_seconds(counts)
        for name, ours, theirs in (
            ("Gibbs sweep", sweep, peer["sweep"]),
            ("stochastic step", step, peer["step"]),
        ):
            yield f"{label}: {name}", f"{1000 * ours:.1f} ms, {theirs / ours:.1f}x the peer's speed"


def accuracy():
    for label, size in SIZES.items():
        counts, weights = hawkes_counts(*size)
        with network_model(counts):
            fits = [pm.sample(500, tune=100, random_seed=0, **QUIET)]
            for method in ("batch", "stochastic"):
                fits.append(bnp.fit_hawkes(method, random_seed=0, progressbar=False))
        chances = (bnp.summarize_network(idata).probability.values.ravel() for idata in fits)
        areas = (f"{roc_auc_score(weights.ravel() > 0, chance):.3f}" for chance in chances)
        yield f"{label}: edge AUC of Gibbs, batch, stochastic", ", ".join(areas)


def covered_weights(replicates, nodes=10, bins=5000, sweeps=3000):
    """Return whether each weight drawn from the prior is within its 90% interval."""
    # An effective weight's interval has an atom at zero, and would cover nearly always. Chains are
    # long, since an interval from n effective draws covers only about 0.9 * (n - 1) / (n + 1).
    with pm.Model() as model:
        data = pm.Data("data", np.zeros((bins, nodes), int))
        counts = bnp.NetworkHawkes("h", data, BASIS, background=pm.Gamma.dist(4, 50))
        step = bnp.HawkesGibbs(rng=0)
        truths = pm.draw([model["h_adjacency"], model["h_weights"], counts], replicates, 0)
    start, covered = model.initial_point(), []
    for adjacency, weights, simulated in zip(*truths, strict=True):
        data.set_value(simulated)
        point, draws = start, []
        for _ in range(sweeps):
            point, _ = step.step(point)
            draws.append(np.where(point["h_adjacency"], np.exp(point["h_weights_log__"]), np.nan))
        present = adjacency == 1
        lower, upper = np.nanquantile(np.array(draws[100:])[:, present], [0.05, 0.95], axis=0)
        covered.extend((lower < weights[present]) & (weights[present] < upper))
    return covered


def coverage():
    covered = covered_weights(replicates=40)
    yield "Weights within their 90% intervals", f"{np.mean(covered):.1%} of {len(covered):,}"


def block_agreement(bins, seed):
    """Return adjusted Rand indices with 5 planted blocks of 10 nodes, by method."""
    rng, planted = np.random.default_rng(seed), np.repeat(np.arange(5), 10)
    adjacency = rng.random((50, 50)) < np.where(planted[:, None] == planted, 0.4, 0.01)
    counts = simulate(rng, adjacency * rng.gamma(6, 0.02, (50, 50)), 0.025, bins)
    with network_model(counts, network="stochastic_block", blocks=5):
        fits = {
            "Gibbs": pm.sample(150, tune=250, random_seed=seed, **QUIET),
            "batch": bnp.fit_hawkes(random_seed=seed, progressbar=False),
        }
    result = {}
    for name, idata in fits.items():
        labels = idata["posterior"]["h_labels"].values[0]
        commonest = [np.bincount(column).argmax() for column in labels.T]
        result[name] = round(adjusted_rand_score(planted, commonest), 3)
    return result


def blocks():
    runs = [block_agreement(30_000, seed) for seed in range(3)]
    for method in runs[0]:
        yield f"Blocks, {method}", ", ".join(f"{run[method]:.2f}" for run in runs)


def large_fit(nodes, bins, events):
    rng = np.random.default_rng(0)
    counts = np.full((bins, nodes), 0)  # Touches every page, unlike np.zeros.
    np.add.at(counts, (rng.integers(bins, size=events), rng.integers(nodes, size=events)), 1)
    before = peak_gigabytes()
    model = network_model(counts)
    seconds = sweep_seconds(model, 5)
    pm.sample(10, tune=10, random_seed=0, model=model, **QUIET)
    return seconds, peak_gigabytes() - before


def scale():
    for events in (10**5, 10**6):
        seconds, extra = in_new_process(large_fit, 200, 10**6, events)
        result = f"{1000 * seconds:.0f} ms a sweep; {extra:.2f} GB beyond the input"
        yield f"200 nodes, a million bins, {events:,} events", result


if __name__ == "__main__":
    print_parts(speed, accuracy, coverage, blocks, scale)
