"""Bayesian nonparametric priors and fast, exact discrete samplers for PyMC."""

from pymc.step_methods import STEP_METHODS

from pymc_bnp import local
from pymc_bnp.distributions.ibp import IBP
from pymc_bnp.local import explain
from pymc_bnp.steps.binary_hmc import BinaryHMC
from pymc_bnp.steps.discrete_gibbs import DiscreteGibbs
from pymc_bnp.steps.hamming_ball import HammingBall
from pymc_bnp.steps.locally_balanced import LocallyBalanced

# These claim only this package's distributions, so other models keep PyMC's choices.
STEP_METHODS.extend([DiscreteGibbs])

__all__ = [
    "IBP",
    "BinaryHMC",
    "DiscreteGibbs",
    "HammingBall",
    "LocallyBalanced",
    "explain",
    "local",
]
