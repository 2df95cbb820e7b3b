"""One module for each distribution."""
