"""Times pyhawkes on saved counts. It runs under the peer's own Python 3.7."""

import json
import sys
import time

import numpy as np
from pyhawkes import models


def seconds_each(action, repeats):
    action()
    start = time.process_time()
    for _ in range(repeats):
        action()
    return (time.process_time() - start) / repeats


if __name__ == "__main__":
    counts = np.load(sys.argv[1]).astype(int)
    nodes = counts.shape[1]
    options = {
        "K": nodes,
        "dt": 1.0,
        "dt_max": 10.0,
        "B": 3,
        "network_hypers": {"p": 4 / nodes, "kappa": 3.0, "v": 24.0},
    }
    gibbs = models.DiscreteTimeNetworkHawkesModelSpikeAndSlab(
        weight_hypers={"parallel_resampling": False}, **options
    )
    gibbs.add_data(counts)
    sweep = seconds_each(gibbs.resample_model, 2)
    del gibbs
    # The peer's Erdos-Renyi class fails in a variational step; one block is the same prior.
    options["network_hypers"] = {"C": 1, "kappa": 3.0, "alpha": 24.0, "beta": 1.0}
    variational = models.DiscreteTimeNetworkHawkesModelGammaMixtureSBM(**options)
    variational.add_data(counts)
    step = seconds_each(lambda: variational.sgd_step(1024, 0.1), 30)
    print(json.dumps({"sweep": sweep, "step": step}))
