"""The probe: the code that runs inside the user's program, finds its steps, and times or profiles them on order.

It needs only Python 3.8 and torch 2.1. Its imports are relative, because `startup.py` loads `compare_backend` under
another name, so that it cannot clash with a copy that the program has installed.
"""
