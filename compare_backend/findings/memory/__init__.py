"""Compares the peak memory of two runs.

An *owner* is the module, operator and source line that allocated some memory. `side.py` lists one side's owners,
`rows.py` groups both sides' owners into rows, and `change.py` decides which differences are worth reporting.
"""
