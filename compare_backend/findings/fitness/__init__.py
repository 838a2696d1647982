"""Decides whether two runs can be compared fairly, and says why when they cannot."""
