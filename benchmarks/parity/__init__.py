"""Checks one of our workbooks against msprof-analyze's, number by number. See against_msprof_analyze.py.

Our numbers are restated under the differences that docs/migration.md lists, and must then equal theirs. The amounts
come from the workbooks' detail cells or from a plain reading of the capture, which shares no code with the product.
"""
