"""Summaries of a trace."""
