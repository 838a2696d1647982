"""An `Outcome` -> the workbook, the terminal, JSON or a notebook: one output per file here.

Only here are colours and cell formats known. Text from a trace stays text: never a formula, markup or an escape code.
"""
