"""Knows what the names of calls, ranges and kernels mean, whichever profiler recorded them."""
