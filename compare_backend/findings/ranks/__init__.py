"""Findings about a job of several ranks: which rank causes a delay, and which ranks only wait for it."""
