"""One small fit, shared by the tests of summaries and plots."""

from functools import cache

import pandas as pd
import pymc as pm

import pymc_bnp as bnp
from tests.hawkes import oracle

LABELS = ["_first", "$2 to $3", "last"]
COUNTS = pd.DataFrame(oracle.one_edge(), columns=LABELS)
TRIALS, DT = [1000, 2000], 0.5


@cache
def fitted():
    with pm.Model() as model:
        bnp.NetworkHawkes("h", COUNTS, oracle.BASIS, self_edges=False, trials=TRIALS, dt=DT)
        options = {"progressbar": False, "compute_convergence_checks": False}
        return model, pm.sample(100, tune=50, chains=2, cores=1, random_seed=0, **options)
