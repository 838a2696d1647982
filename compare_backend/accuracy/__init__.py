"""Decides whether two sets of tensors agree, and in which module they stop agreeing. It knows nothing of traces.

Start at `runs.py`. It opens both sides' tensors (`dumps/`), pairs them (`pairing/`), measures each pair
(`examining.py`, `checks/`) and the model as a whole (`measuring/`), and gives the figures to the judge (`diagnosis/`).
Training curves are judged separately, in `training/`.

Tensors are read one pair at a time, in blocks, and measured in float64. Paired NaNs and equal infinities match; any
other non-finite pair fails every check. What could not be compared is listed and never counts as a pass.
"""
