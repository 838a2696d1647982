"""Makes the findings on device work: the modules, operators, kernels and collectives whose time changed.

`levels.py` first decides which of those can be blamed for each piece of work. `modules.py` and `operators.py` then make
the findings, and the other files merge findings that have one cause or add to them.
"""
