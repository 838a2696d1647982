"""Runs the stages in order: two paths and the options -> an `Outcome`.

A job is compared rank by rank, each reduced to its findings where it is read. Only the rank that regressed most is
read again for its sheets, so memory does not grow with the number of ranks.
"""
