"""Gives modules to work whose trace shows none: borrowed from a run that has them, or inferred from what repeats."""
