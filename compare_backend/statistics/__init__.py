"""Did this change? The one answer, for the verdict, the findings and the cells' colours.

It knows only numbers: a value for each step of each recording. `estimate.py` is the estimator, `sampling.py` chooses
the steps that it compares, and `parts.py` and `totals.py` give it their floors. `thresholds.py` has every threshold.
"""
