"""Measures one pair of tensors and says whether it passes, without knowing its place in a model.

`comparison.py` is the default check. `verifier.py`, `three_way.py` and `sampler.py` are the checks that a user can ask
for instead. The other files compute figures for these, or recognise how a tensor was saved.
"""
