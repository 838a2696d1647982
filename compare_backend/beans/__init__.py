"""Builds the timing sheets that msprof-analyze also has, and OperatorEfficiency. "Bean" is its word for a sheet's row.

Most sheets sum over two profiles. Those in `calls/` list single calls, and so need the traces' trees.

A diff is the comparison minus the base, and a ratio is the comparison over the base, with 0/0 as 1. An absent side
counts as zero. Values are never rounded. A cell is coloured only if its change in a step is large enough to matter.
"""
