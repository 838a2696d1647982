"""Finds the changes on the host that make the device wait.

A busy or slower machine stretches all host calls by one *common factor*, whereas a change in the code adds calls or
stretches a few. `paired_calls.py` lines up both runs' calls, and `search.py` finds the *suspects*: groups of calls that
changed by more than that factor. `changes.py` charges them with the device's idle time, `naming.py` names them, and
`findings.py` makes them findings. `callers.py` is for a run that is looked at alone.
"""
