"""Runs the stages in order, from two paths and the options to an `Outcome`.

`inputs.py` finds the files, `job.py` goes through the ranks, and `one_rank.py` reads and judges each. Only the rank
that regressed most is read again for its sheets, so memory does not grow with the number of ranks.
"""
