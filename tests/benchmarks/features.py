"""Ten chains of plain `pm.sample()` at its default length, with unknown `alpha` and noise and no
initial values. A draw recovers the planted features if each is matched on 95% of rows and no other
is held by over 2% of them. The verdict is that of `check_mixing` on four chains. The sets are in
`tests/features/planted.py`: all but `planted_images` have overlapping features of unequal
frequency. Stock PyMC is a finite beta-Bernoulli matrix with explicit loadings.

A chain is scored by its last draw. At 100 rows the posterior is itself unsure of some rows, so a
few draws in a hundred miss and the next ones recover. The count of chains then varies by chance.
"""

import argparse
from time import process_time

import numpy as np
import pymc as pm

import pymc_bnp as bnp
from tests.benchmarks.memory import in_new_process, peak_gigabytes
from tests.benchmarks.tables import print_table, silence
from tests.features.planted import SETS, observe, recovered

# For each: whether the prior is the IBP, whether the loadings are integrated out, and options.
SAMPLERS = {
    "default": (True, True, {}),
    "`search=False`": (True, True, {"feature_gibbs": {"search": False}}),
    "explicit loadings, NUTS": (True, False, {}),
    "stock PyMC": (False, False, {}),
}


def fit(sampler, data, columns, chains, tune, draws):
    """Return the trace, and the median CPU time of a chain."""
    ibp, collapsed, options = SAMPLERS[sampler]
    shape, ends = (len(data), columns), {}

    def note_time(trace, draw):
        ends[draw.chain] = process_time()

    with pm.Model():
        alpha, sigma = pm.Gamma("alpha", 1, 1), pm.HalfNormal("sigma", 1)
        if ibp:
            Z = bnp.IBP("Z", alpha, shape=shape)
        else:
            Z = pm.Bernoulli("Z", pm.Beta("share", alpha / columns, 1, shape=columns), shape=shape)
        if collapsed:
            bnp.LinearGaussianFeatures("Y", Z, sigma, 1.0, observed=data)
        else:
            loadings = pm.Normal("loadings", shape=(columns, data.shape[1]))
            pm.Normal("Y", Z @ loadings, sigma, observed=data)
        pm.Deterministic("bits", Z.astype("int8"))
        idata = pm.sample(
            draws,
            tune=tune,
            chains=chains,
            cores=1,
            var_names=["bits", "sigma"],
            callback=note_time,
            random_seed=0,
            quiet=True,
            **options,
        )
    # The first chain pays for compiling.
    return idata, np.median(np.diff(list(ends.values()))) if chains > 1 else None


def recovery(sampler, name, rows, columns, chains=10, tune=1000, draws=1000):
    data, owned = SETS[name](rows)
    idata, seconds = fit(sampler, data, columns, chains, tune, draws)
    bits = idata.posterior["bits"].values
    found = np.array([[recovered(Z, owned) for Z in chain[::-20]] for chain in bits])
    counts = bits[:, -1].any(axis=1).sum(axis=1)
    verdict = bnp.check_mixing(idata.isel(chain=slice(4))).variables.loc["bits", "verdict"]
    return {
        "Data": f"`{name}`",
        "Rows": f"{rows:,}",
        "Columns": columns,
        "Sampler": sampler,
        "Chains that recover": f"{found[:, 0].sum()} of {chains}",
        "Draws that recover": f"{found.mean():.0%}",
        "Features found (planted)": f"{counts.min()} to {counts.max()} ({owned.shape[1]})",
        "Verdict": verdict,
        "Seconds a chain": f"{seconds:.1f}",
    }


def large_fit():
    """Return the peak memory of a short fit to 10,000 rows, and whether it finds the features."""
    rng = np.random.default_rng(0)
    data, owned = observe(rng.normal(size=(12, 64)), np.linspace(0.1, 0.6, 12), 10_000, 1, rng)
    idata, _ = fit("default", data, 50, chains=1, tune=100, draws=50)
    return peak_gigabytes(), recovered(idata.posterior["bits"].values[0, -1], owned)


CASES = [
    *(("default", "planted_images", rows, width) for rows in (100, 1000) for width in (10, 30)),
    *(("default", name, 300, 20) for name in list(SETS)[1:]),
    ("`search=False`", "planted_images", 1000, 10),
    ("explicit loadings, NUTS", "planted_images", 100, 10),
    ("explicit loadings, NUTS", "planted_images", 1000, 10),
    ("stock PyMC", "planted_images", 100, 10),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=int, default=range(len(CASES)), help="row numbers")
    silence()
    print_table([recovery(*CASES[number]) for number in parser.parse_args().cases])
    peak, found = in_new_process(large_fit)
    print(
        f"With 10,000 rows, 64 dimensions and 50 columns, 150 draws peak at {peak:.2f} GB, and the "
        f"last {'has' if found else 'misses'} the 12 planted features."
    )
