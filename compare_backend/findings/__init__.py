"""Turns two profiles, and the report on their tensors, into a verdict and a few ranked findings.

Start with `judge.py`, which puts the answer together as an `Outcome`. A `Finding` is one thing that changed; it has a
subject (`subjects.py`) and reasons (`reasons.py`). `work/` makes the findings on device work, `host/` those on idle
time, and `explain/` works out the reasons. Everything here is a typed value, which `report/` puts into words.

A *site* is a row of a profile's `Sites` table: one kernel as launched by one operator in one module. No two findings
share a site, so no time is counted twice. The *bridge* is the list of rows that add up to the step's change.
"""
