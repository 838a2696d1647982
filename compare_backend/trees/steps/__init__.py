"""Finds the steps of a trace, whether the trace marks them or not, and the warm-up that comes before them."""
