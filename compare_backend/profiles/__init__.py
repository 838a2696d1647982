"""Reduces a recording to a `Profile`, which holds only what comparing needs, and sets two profiles side by side.

`profile.py` declares the tables, `building/` and `memory/` fill them, and `pairing/` finds what corresponds in two.

Every instant of a step belongs to exactly one row of a profile's `costs` or `idle`. Their wall times therefore sum to
the step, and two profiles' differences sum to the step's difference.
"""
