"""Time of sum-product by number of nodes, beside a forward pass in NumPy on the same chain."""

import argparse
from time import perf_counter

import numpy as np

from pymc_bnp.exact import sum_product

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10_000, 100_000])
    sum_product({(0, 1): np.eye(2)}).draw()
    for nodes in parser.parse_args().nodes:
        tables = np.random.default_rng(0).normal(size=(nodes - 1, 4, 4))
        start = perf_counter()
        law = sum_product(((i, i + 1), table) for i, table in enumerate(tables))
        law.draw()
        ours, start, forward = perf_counter() - start, perf_counter(), np.zeros(4)
        for table in tables:
            forward = np.logaddexp.reduce(forward[:, None] + table)
        peer = perf_counter() - start
        np.testing.assert_allclose(law.log_normalizer, np.logaddexp.reduce(forward))
        print(
            f"{nodes:>9,} nodes: {1e6 * ours / nodes:.1f} us a node for all marginals and a draw, "
            f"{ours / peer:.1f} times a NumPy loop for the normaliser alone"
        )
