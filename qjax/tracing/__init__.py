"""Traced functions as graphs, to identify them and to run them again with other rules."""
