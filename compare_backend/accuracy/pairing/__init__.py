"""Decides which tensor of one dump is compared with which of the other. Start at `paired_dumps.py`."""
