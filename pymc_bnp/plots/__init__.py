"""Matplotlib figures of the summaries."""
