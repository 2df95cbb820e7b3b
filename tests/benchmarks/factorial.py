"""Ten binary chains of 1,000 times add into eight series; three pairs of chains have contributions
that differ by a tenth. From all chains off, each sampler runs until its log-density reaches that of
the true paths, on three data sets. The figures are CPU seconds, or the log-density still missing
after 8 s (30 s for stock PyMC, which gets the same model as Bernoulli bits and a `Potential`).
"""

from time import process_time

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_bnp as bnp
from tests.benchmarks.memory import in_new_process, peak_gigabytes
from tests.benchmarks.tables import print_table, silence

TRANSITION = np.array([[0.98, 0.02], [0.04, 0.96]])
NOISE = 0.5


def simulate(times, chains, outputs, seed):
    """Return paths, contributions and data. Chains 0 and 1, 2 and 3, 4 and 5 differ by a tenth."""
    rng = np.random.default_rng(seed)
    paths = pm.draw(
        bnp.FactorialMarkovChain.dist(TRANSITION, shape=(times, chains)), random_seed=rng
    )
    weights = rng.uniform(0, 4, (chains, outputs))
    weights[1:6:2] = weights[0:6:2] * (1 + 0.1 * rng.normal(size=(3, outputs)))
    return paths, weights, rng.normal(paths @ weights, NOISE)


def build(weights, data, stock=False):
    shape = len(data), len(weights)
    with pm.Model() as model:
        if stock:
            x = pm.Bernoulli("x", 0.5, shape=shape)
            moves = pt.constant(np.log(2 * TRANSITION))[x[:-1], x[1:]]
            pm.Potential("moves", moves.sum())
        else:
            x = bnp.FactorialMarkovChain("x", TRANSITION, shape=shape)
        pm.Normal("y", x @ pm.Data("weights", weights), NOISE, observed=pm.Data("data", data))
    return model


def run(step, density, paths, seed, seconds):
    """Return the CPU seconds spent, and the log-density still missing."""
    point, goal, spent = {"x": np.zeros_like(paths)}, density({"x": paths}) - 1e-6, 0.0
    step.setup_chain(np.random.default_rng(seed), 0, 10**6)
    while (gap := goal - density(point)) > 0 and spent < seconds:
        start = process_time()
        point, _ = step.step(point)
        spent += process_time() - start
    return spent, max(0.0, gap)


def race():
    _, weights, data = simulate(1000, 10, 8, 0)
    ours, stock = build(weights, data), build(weights, data, stock=True)
    x, density = ours["x"], ours.compile_logp()
    steps = {
        "`HammingBall`, default": bnp.HammingBall(x, model=ours),
        **{f"Radius {r}": bnp.HammingBall(x, radius=r, model=ours) for r in (1, 2, 3)},
        "One chain at a time": bnp.HammingBall(x, block_size=1, model=ours),
        "Stock PyMC": pm.BinaryGibbsMetropolis([stock["x"]], model=stock),
    }
    rows = [{"Sampler": name} for name in [*steps, "Stock's time over our best"]]
    for seed in range(3):
        paths, weights, data = simulate(1000, 10, 8, seed)
        for model in (ours, stock):
            pm.set_data({"weights": weights, "data": data}, model=model)
        results = [
            run(step, density, paths, seed, 30 if name == "Stock PyMC" else 8)
            for name, step in steps.items()
        ]
        cells = [f"{gap:,.0f} short" if gap else f"{spent:.3f}" for spent, gap in results]
        *own, (spent, gap) = results
        best = min((seconds for seconds, missing in own if not missing), default=np.inf)
        cells.append(f"{'over ' * bool(gap)}{spent / best:,.0f}x")
        for row, cell in zip(rows, cells, strict=True):
            row[f"Data set {seed + 1}"] = cell
    return rows


def large_fit():
    paths, weights, data = simulate(10_000, 20, 16, 0)
    with build(weights, data):
        idata = pm.sample(25, tune=25, chains=1, random_seed=0, quiet=True)
    return peak_gigabytes(), (idata.posterior["x"][0, -1] == paths).mean().item()


if __name__ == "__main__":
    silence()
    print_table(race())
    peak, right = in_new_process(large_fit)
    print(
        f"With 20 chains of 10,000 times, 50 draws peak at {peak:.2f} GB, and {right:.1%} of the "
        "last is right."
    )
