"""Answers "did this change?" for the verdict, the findings and the colours of cells.

This package knows only numbers: one value for each step of each recording. `estimate.py` is the estimator, and
`bounds.py` has the statistical tests that it combines. `sampling.py` chooses the steps to compare. `parts.py` applies
the estimator to modules and operators, and `totals.py` to the whole step. Their thresholds are in `thresholds.py`.

Three words recur. A *floor* is the smallest change that counts. A change is *shown* if it exceeds the floor and the
samples confirm it. *Drift* is the change in a machine's speed from one recording to the next.
"""
