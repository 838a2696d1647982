"""Record and time programs that know nothing of us.

`probe/` is loaded into the user's program, where it finds the steps and waits between them for orders. Everything else
runs in our own process: `program.py` starts a command and gives those orders, `rounds.py` warms programs up and lets
them take turns, `stopping.py` says when there have been enough rounds, and `keeping.py` puts the run folders in place.
"""
