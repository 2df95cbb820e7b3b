"""Bayesian nonparametric priors and fast, exact discrete samplers for PyMC."""
