"""METHOD"""

from time import process_time

import numpy as np
import pymc as pm

import pymc_bnp as bnp
from tests.features.planted import SETS, recovered

# For each: whether the prior is the IBP, whether the loadings are integrated out, and options.
SAMPLERS = {
    "default": (True, True, {}),
    "`search=False`": (True, True, {"feature_gibbs": {"search": False}}),
    "beta-Bernoulli prior": (False, True, {}),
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
    return idata, np.median(np.diff(list(ends.values())))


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
        "Features at the end": f"{counts.min()} to {counts.max()}; {owned.shape[1]} planted",
        "`check_mixing`": verdict,
        "Seconds a chain": f"{seconds:.1f}",
    }


if __name__ == "__main__":
    pass
