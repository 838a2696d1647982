"""Finds the first step at which two training runs part, from the curves that their recordings kept.

`curves.py` reads a run's curves, and `pairing.py` lays two runs side by side. `conditions.py` finds what would make
them differ without any fault, such as other data. `limits.py` says how far apart rounding can take them, and
`judge.py` puts these together into the `TrainingReport` of `report.py`.
"""
