"""Reduces the tree of one recording to a `Profile`. Start with `reduction.py`, which calls the others."""
