"""Effective draws a CPU second of the energy, for a network of 500 bits and three layers of 64
units, by the method above. Written with `scan`, the network has no local rule and is recomputed at
every change. Written layer by layer, the same network gets derived rules.
"""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

import pymc_bnp as bnp
from tests.benchmarks.effective import cell, run
from tests.benchmarks.tables import print_table, silence

STEPS = {
    "`DiscreteGibbs`": (bnp.DiscreteGibbs, {}),
    "`LocallyBalanced`, single flips": (bnp.LocallyBalanced, {"moves": "single"}),
    "Langevin moves, exact ratios": (bnp.LocallyBalanced, {"moves": "langevin", "ratios": "exact"}),
    "Langevin moves, gradient ratios": (bnp.LocallyBalanced, {"ratios": "gradient"}),
}


def network(scanned):
    rng = np.random.default_rng(0)
    first, layers = rng.normal(0, 500**-0.5, (64, 500)), rng.normal(0, 1 / 8, (2, 64, 64))
    with pm.Model() as model:
        hidden = pt.tanh(first @ (2 * pm.Bernoulli("z", 0.5, shape=500) - 1))
        if scanned:
            hidden = pytensor.scan(
                lambda weights, hidden: pt.tanh(weights @ hidden),
                sequences=pt.constant(layers),
                outputs_info=hidden,
                return_updates=False,
            )[-1]
        else:
            hidden = pt.tanh(layers[1] @ pt.tanh(layers[0] @ hidden))
        pm.Deterministic("quantity", pm.Potential("energy", rng.normal(0, 3, 64) @ hidden))
    return model


def measure(model, kind, options):
    start = {"z": np.random.default_rng(1).integers(2, size=500)}
    return cell(*run(model, lambda: kind([model["z"]], **options), start, 45))


if __name__ == "__main__":
    silence()
    models = {"With `scan`": network(True), "Layer by layer": network(False)}
    print_table(
        [
            {"Step": label} | {name: measure(model, *step) for name, model in models.items()}
            for label, step in STEPS.items()
        ]
    )
