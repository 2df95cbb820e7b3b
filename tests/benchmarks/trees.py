"""Microseconds a node on a chain with four states. `sum_product` gives all marginals and a draw;
the peer is a NumPy loop that gives the normaliser alone. `TreeGibbs` redraws the same chain,
written in plain PyMC, reading its factors from the model each time.
"""

from time import process_time

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_bnp as bnp
from tests.benchmarks.tables import print_table


def measure(nodes):
    tables = np.random.default_rng(0).normal(size=(nodes - 1, 4, 4))
    with pm.Model() as model:
        x = pm.DiscreteUniform("x", 0, 3, shape=nodes)
        pm.Potential("links", pt.constant(tables)[np.arange(nodes - 1), x[:-1], x[1:]].sum())
        step = bnp.TreeGibbs([x], rng=0)
    point, _ = step.step(model.initial_point())
    marks, forward = [process_time()], np.zeros(4)
    law = bnp.exact.sum_product(((i, i + 1), table) for i, table in enumerate(tables))
    law.draw(random_seed=0)
    marks.append(process_time())
    for table in tables:
        forward = np.logaddexp.reduce(forward[:, None] + table)
    marks.append(process_time())
    step.step(point)
    marks.append(process_time())
    np.testing.assert_allclose(law.log_normalizer, np.logaddexp.reduce(forward))
    times = (f"{1e6 * seconds / nodes:.1f}" for seconds in np.diff(marks))
    names = "`sum_product`", "NumPy loop", "`TreeGibbs`"
    return {"Nodes": f"{nodes:,}", **dict(zip(names, times, strict=True))}


if __name__ == "__main__":
    bnp.exact.sum_product({(0, 1): np.eye(2)}).draw(random_seed=0)
    print_table([measure(nodes) for nodes in (1000, 10_000, 100_000)])
