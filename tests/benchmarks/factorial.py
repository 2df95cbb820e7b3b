"""Factorial HMMs: how soon each sampler finds the paths, and the memory of a large fit.

`race` starts 10 binary chains of 1,000 times with every chain off, and runs each sampler until its
log-density reaches that of the true paths. Compilation is left out. `memory` runs `pm.sample` on
20 chains of 10,000 times.
"""

import argparse
import resource
from time import process_time

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_bnp as bnp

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


def run(step, density, paths, seed, seconds, sweeps):
    """Return the CPU seconds and sweeps spent, and the log-density still missing."""
    point, goal, spent = {"x": np.zeros_like(paths)}, density({"x": paths}), 0.0
    step.setup_chain(np.random.default_rng(seed), 0, sweeps)
    for sweep in range(1, sweeps + 1):
        start = process_time()
        point, _ = step.step(point)
        spent += process_time() - start
        if (gap := goal - density(point)) < 1e-6 or spent > seconds:
            return spent, sweep, max(0.0, gap - 1e-6)
    return spent, sweeps, gap


def race(options):
    _, weights, data = simulate(1000, 10, options.outputs, 0)
    ours, stock = build(weights, data), build(weights, data, stock=True)
    x, density = ours["x"], ours.compile_logp()
    steps = {
        "default": bnp.HammingBall(x, model=ours),
        **{f"radius {r}": bnp.HammingBall(x, radius=r, model=ours) for r in (1, 2, 3)},
        "one chain at a time": bnp.HammingBall(x, block_size=1, model=ours),
    }
    if options.stock_seconds:
        steps["stock PyMC"] = pm.BinaryGibbsMetropolis([stock["x"]], model=stock)
    for seed in range(options.seeds):
        paths, weights, data = simulate(1000, 10, options.outputs, seed)
        for model in (ours, stock):
            pm.set_data({"weights": weights, "data": data}, model=model)
        print(f"data set {seed}")
        best = np.inf
        for name, step in steps.items():
            limit = options.stock_seconds if name == "stock PyMC" else options.seconds
            spent, sweeps, gap = run(step, density, paths, seed, limit, options.sweeps)
            outcome = f"still {gap:,.0f} short" if gap else "reached"
            print(f"  {name:20} {spent:8.3f} s {sweeps:6,} sweeps  {outcome}")
            if name == "stock PyMC" and best < np.inf:
                print(f"  our best is {'over ' * bool(gap)}{spent / best:,.0f} times sooner")
            best = best if gap else min(best, spent)


def memory(options):
    paths, weights, data = simulate(10_000, 20, 16, 0)
    with build(weights, data):
        idata = pm.sample(
            options.draws,
            tune=options.draws,
            chains=1,
            random_seed=0,
            progressbar=False,
            compute_convergence_checks=False,
            hamming_ball={"radius": options.radius},
        )
    right = (idata.posterior["x"][0, -1] == paths).mean().item()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    seconds = idata.posterior.attrs["sampling_time"] / (2 * options.draws)
    print(f"peak {peak:,.0f} MiB, {seconds:.3f} s a sweep, {right:.1%} of the last draw is right")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["race", "memory"], nargs="?", default="race")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--outputs", type=int, default=8, help="series that the chains add into")
    parser.add_argument("--sweeps", type=int, default=1000, help="limit for each run")
    parser.add_argument("--seconds", type=float, default=8, help="limit for each run of ours")
    parser.add_argument("--stock-seconds", type=float, default=30, help="0 leaves stock PyMC out")
    parser.add_argument("--draws", type=int, default=25, help="for the memory part")
    parser.add_argument("--radius", type=int, help="for the memory part")
    arguments = parser.parse_args()
    {"race": race, "memory": memory}[arguments.part](arguments)
