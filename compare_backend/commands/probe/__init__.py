"""The part that runs inside the user's program.

It needs only the standard library and torch 2.1, on Python 3.8. Its imports are relative, because `startup.py` loads
`compare_backend` under another name, so that it cannot clash with a copy that the program has installed.
"""
