"""One `DiscreteGibbs` sweep through `step.step`, beside PyMC's default step for the variable and a
Numba loop written for that one model. Times are medians of CPU time a site, after 20 sweeps from
the initial point. "Growth" is the cost of a site in a model with ten times the sites, as a
multiple. "Build" is the time to make the step in a new process, with empty and with filled caches.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from time import perf_counter, process_time

import numpy as np

import pymc_bnp as bnp
from tests.benchmarks import workloads
from tests.benchmarks.loops import LOOPS, HandLoop
from tests.benchmarks.tables import print_table

MODELS = {build.__name__: build for build in workloads.MAIN + workloads.OTHERS}


def warmed(model):
    step, point = bnp.DiscreteGibbs([model["z"]], model=model, rng=0), model.initial_point()
    for _ in range(20):
        point, _ = step.step(point)
    return step, point


def site_times(runs):
    """Return nanoseconds a site for each step and start. They take turns, to share the noise."""
    times = [[] for _ in runs]
    for _ in range(10):
        for (step, point), own in zip(runs, times, strict=True):
            current, stop = point, process_time() + 0.15
            while (start := process_time()) < stop:
                current, _ = step.step(current)
                own.append((process_time() - start) / point["z"].size)
    return [1e9 * np.median(own) for own in times]


def build_seconds(name):
    with tempfile.TemporaryDirectory() as empty:
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={empty}", "NUMBA_CACHE_DIR": empty}
        command = [sys.executable, "-m", __spec__.name, "--build", name]
        return [float(subprocess.check_output(command, env=os.environ | caches)) for _ in range(2)]


def measure(name, builds):
    model = MODELS[name]()
    step, point = warmed(model)
    runs = [(step, point), warmed(MODELS[name](10)), (workloads.stock_step(model), point)]
    if name in LOOPS:
        runs.append((HandLoop([model["z"]], workload=name, model=model), point))
    ours, grown, stock, *loop = site_times(runs)
    return {
        "Model": f"`{name}`",
        "ns a site": f"{ours:,.0f}",
        "Faster than PyMC": f"{stock / ours:,.0f}x",
        "Time over the loop's": f"{ours / loop[0]:.1f}x" if loop else "",
        "Growth": f"{grown / ours:.2f}",
        "Build, s": "{:.0f} and {:.1f}".format(*build_seconds(name)) if builds else "",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--quick", action="store_true", help="skip the build times")
    parser.add_argument("--build", action="store_true", help="only time one build")
    options = parser.parse_args()
    if options.build:
        model = MODELS[options.models[0]]()
        start = perf_counter()
        bnp.DiscreteGibbs([model["z"]], model=model)
        print(perf_counter() - start)
    else:
        print_table([measure(name, name in LOOPS and not options.quick) for name in options.models])
