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


def site_times(steps, point, seconds=3.0):
    """Return nanoseconds a site for each step. They take turns, so that noise hits all alike."""
    for _ in range(20):
        point, _ = steps[0].step(point)
    times = [[] for _ in steps]
    for _ in range(5):
        for step, own in zip(steps, times, strict=True):
            current, stop = point, process_time() + seconds / 5 / len(steps)
            while (start := process_time()) < stop:
                current, _ = step.step(current)
                own.append(process_time() - start)
    return [1e9 * np.median(own) / point["z"].size for own in times]


def build_seconds(name):
    with tempfile.TemporaryDirectory() as empty:
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={empty}", "NUMBA_CACHE_DIR": empty}
        command = [sys.executable, "-m", __spec__.name, "--build", name]
        return [float(subprocess.check_output(command, env=os.environ | caches)) for _ in range(2)]


def measure(name, builds):
    model, large = MODELS[name](), MODELS[name](10)
    steps = [bnp.DiscreteGibbs([model["z"]], model=model, rng=0), workloads.stock_step(model)]
    if name in LOOPS:
        steps.append(HandLoop([model["z"]], workload=name, model=model))
    ours, stock, *loop = site_times(steps, model.initial_point())
    (grown,) = site_times([bnp.DiscreteGibbs([large["z"]], model=large)], large.initial_point(), 1)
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
