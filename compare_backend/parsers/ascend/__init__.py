"""Reads what the Ascend profilers write: a timeline with CSVs, CSVs alone, or SQLite.

Lanes, columns and tables are found by name, and each is optional. The device's timeline holds far more than work:
waits, control tasks, and the pieces of collectives, whose time is already in the collectives' own.
"""
