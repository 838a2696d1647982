"""Decides whether two sets of tensors agree, and in which module they stop agreeing. Knows nothing of traces.

Tensors are read one pair at a time, in blocks, and measured in float64. Paired NaNs and equal infinities match; any
other non-finite pair fails every check. What could not be compared is listed and never counts as a pass.
"""
