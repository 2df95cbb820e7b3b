"""One module for each step method."""
