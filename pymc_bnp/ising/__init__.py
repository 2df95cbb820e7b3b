"""The parts of the Ising distribution: its graphs, its normaliser and its exact draws."""
