"""Speed, accuracy and memory of the network Hawkes samplers.

python -m tests.benchmarks.hawkes [speed accuracy coverage blocks scale] [--peer PYTHON] [--small]
"""

import argparse
import json
import multiprocessing
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pymc as pm
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import pymc_bnp as bnp
from pymc_bnp.hawkes.structure import find_structures
from pymc_bnp.hawkes.variational import start_field, stochastic_step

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


def peer_seconds(python, counts):
    # Setting this variable turns off the peer's fast path.
    environment = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "counts.npy"), counts)
        command = [python, Path(__file__).with_name("hawkes_peer.py"), path]
        output = subprocess.check_output(command, env=environment | {"MPLBACKEND": "Agg"})
    return json.loads(output.splitlines()[-1])


def speed(nodes, bins, peer):
    counts, _ = hawkes_counts(nodes, bins)
    model, rng = network_model(counts), np.random.default_rng(0)
    field = start_field(model, find_structures(model)[0], (0.1, 100.0))
    ours = {
        "sweep": sweep_seconds(model, 30),
        "step": seconds_each(lambda: stochastic_step(field, rng, 1024, 0.1), 200),
    }
    theirs = peer_seconds(peer, counts) if peer else {}
    for key, title in (("sweep", "Gibbs sweep"), ("step", "SVI step")):
        line = f"{nodes} nodes, {bins:,} bins, {title}: {1000 * ours[key]:.2f} ms"
        if theirs:
            line += f"; pyhawkes {1000 * theirs[key]:.1f} ms, {theirs[key] / ours[key]:.1f}x"
        print(line)


def accuracy(nodes, bins):
    counts, weights = hawkes_counts(nodes, bins)
    with network_model(counts):
        fits = {"Gibbs": pm.sample(500, tune=100, random_seed=0, **QUIET)}
        for method in ("batch", "stochastic"):
            fits[method] = bnp.fit_hawkes(method, random_seed=0, progressbar=False)
    for name, idata in fits.items():
        probability = bnp.summarize_network(idata).probability.values
        area = roc_auc_score(weights.ravel() > 0, probability.ravel())
        print(f"{nodes} nodes, {bins:,} bins, {name}: edge AUC {area:.4f}")


def coverage(replicates, nodes=10, bins=5000, sweeps=3000):
    """Return the share of 90% intervals that hold the weights, over networks from the prior.

    Only edges that are present count, and the intervals are those given presence: the interval of
    an effective weight has an atom at zero, and would cover nearly always. Chains are long, since
    an interval from n effective draws covers only about 0.9 * (n - 1) / (n + 1).
    """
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
    return np.mean(covered)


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


def scale(nodes, bins, events):
    """Run in a new process, whose peak memory is this fit's alone."""
    rng = np.random.default_rng(0)
    counts = np.full((bins, nodes), 0)  # Touches every page, unlike np.zeros.
    np.add.at(counts, (rng.integers(bins, size=events), rng.integers(nodes, size=events)), 1)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model = network_model(counts)
    seconds = sweep_seconds(model, 5)
    pm.sample(10, tune=10, random_seed=0, model=model, **QUIET)
    extra = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e9
    print(
        f"{nodes} nodes, {bins:,} bins, {events:,} events: {1000 * seconds:.0f} ms a sweep; "
        f"pm.sample peaks {extra:.2f} GB beyond the input"
    )


def main():
    parts = ["speed", "accuracy", "coverage", "blocks", "scale"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts, help="by default, speed")
    parser.add_argument("--peer", help="a Python interpreter that can import pyhawkes")
    parser.add_argument("--small", action="store_true", help="only check that it runs")
    parser.add_argument("--replicates", type=int, default=40, help="networks, for coverage")
    parser.add_argument("--seeds", type=int, default=3, help="networks, for blocks")
    options = parser.parse_args()
    chosen = options.parts or parts[:1]
    for nodes, bins in [(10, 5000)] if options.small else [(20, 50_000), (50, 100_000)]:
        if "speed" in chosen:
            speed(nodes, bins, options.peer)
        if "accuracy" in chosen:
            accuracy(nodes, bins)
    if "coverage" in chosen:
        print(f"90% intervals cover {coverage(2 if options.small else options.replicates):.1%}")
    for seed in range(options.seeds if "blocks" in chosen else 0):
        print("Adjusted Rand index:", block_agreement(5000 if options.small else 30_000, seed))
    if "scale" in chosen:
        nodes, bins = (20, 10**5) if options.small else (200, 10**6)
        for events in (bins // 10, bins):
            arguments = (nodes, bins, events)
            process = multiprocessing.get_context("spawn").Process(target=scale, args=arguments)
            process.start()
            process.join()


if __name__ == "__main__":
    main()
