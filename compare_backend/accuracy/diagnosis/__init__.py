"""The judge. From measured errors it decides whether each tensor passes, and in which modules errors begin.

Start at `judging.py`, which calls the other files in order. A module in which an error begins is an *origin*. A *row*
is one pair of tensors with its result. A tensor's *owner* is the module whose own code made it: a module makes its
outputs and its children's inputs.
"""
