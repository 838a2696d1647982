"""Recognises causes: differences between two runs that a user would name, such as "gradient checkpointing is now on".

To add a cause, write one class with a `find` and a `words` method in one of two files. It needs no registering.

- `settings.py` has the settings of a whole run. Each is stated under the verdict and in the findings that it touches.
- `implementations.py` has the ways in which the work of one finding is now carried out differently, such as unfused.

Both read the runs through a `ChangedWork`. `input_sizes.py` and `precisions.py` read facts that some settings need.
"""
