"""Levy measures, their truncations, and Poisson processes."""
