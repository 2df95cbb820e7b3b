"""The rules derived from the graph, one function for each kind of Op. Importing registers them."""

from pymc_bnp.local.derived import elementwise, indexing, linear, reductions

__all__ = ["elementwise", "indexing", "linear", "reductions"]
