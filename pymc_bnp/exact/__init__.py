"""Exact answers for small or tree-shaped models, and exact analysis of samplers."""

from pymc_bnp.exact.enumeration import enumerate_model
from pymc_bnp.exact.gaussian_trees import gaussian_sum_product
from pymc_bnp.exact.invariance import check_invariance
from pymc_bnp.exact.kernels import (
    asymptotic_variance,
    kernel_distance,
    metropolis_map,
    peskun_dominates,
    spectral_gap,
    stationary_distribution,
)
from pymc_bnp.exact.trees import sum_product

__all__ = [
    "asymptotic_variance",
    "check_invariance",
    "enumerate_model",
    "gaussian_sum_product",
    "kernel_distance",
    "metropolis_map",
    "peskun_dominates",
    "spectral_gap",
    "stationary_distribution",
    "sum_product",
]
