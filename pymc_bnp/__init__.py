"""Bayesian nonparametric priors and fast, exact discrete samplers for PyMC."""

from pymc.step_methods import STEP_METHODS

from pymc_bnp import local
from pymc_bnp.diagnostics.network import summarize_network
from pymc_bnp.diagnostics.network_fit import (
    hawkes_intensity,
    hawkes_log_likelihood,
    hawkes_residuals,
    score_hawkes,
)
from pymc_bnp.distributions.discrete_hawkes import DiscreteHawkes
from pymc_bnp.distributions.ibp import IBP
from pymc_bnp.hawkes.bases import cosine_basis, exponential_basis, gaussian_basis, identity_basis
from pymc_bnp.hawkes.events import bin_events
from pymc_bnp.hawkes.network import NetworkHawkes
from pymc_bnp.hawkes.variational import fit_hawkes
from pymc_bnp.local import explain
from pymc_bnp.plots.hawkes import (
    plot_hawkes_intensity,
    plot_hawkes_residuals,
    plot_impulses,
    plot_network,
)
from pymc_bnp.steps.binary_hmc import BinaryHMC
from pymc_bnp.steps.discrete_gibbs import DiscreteGibbs
from pymc_bnp.steps.hamming_ball import HammingBall
from pymc_bnp.steps.hawkes import HawkesGibbs
from pymc_bnp.steps.locally_balanced import LocallyBalanced

# These claim only this package's distributions, so other models keep PyMC's choices.
STEP_METHODS.extend([DiscreteGibbs])
# Ties go to the earlier entry, and PyMC's own step is also ideal for Bernoulli variables.
STEP_METHODS.insert(0, HawkesGibbs)

__all__ = [
    "IBP",
    "BinaryHMC",
    "DiscreteGibbs",
    "DiscreteHawkes",
    "HammingBall",
    "HawkesGibbs",
    "LocallyBalanced",
    "NetworkHawkes",
    "bin_events",
    "cosine_basis",
    "explain",
    "exponential_basis",
    "fit_hawkes",
    "gaussian_basis",
    "hawkes_intensity",
    "hawkes_log_likelihood",
    "hawkes_residuals",
    "identity_basis",
    "local",
    "plot_hawkes_intensity",
    "plot_hawkes_residuals",
    "plot_impulses",
    "plot_network",
    "score_hawkes",
    "summarize_network",
]
