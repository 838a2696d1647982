"""Builds the tree of modules, operators and kernels of a `Trace`, and finds its steps and any work that it lost.

Every piece of device work has exactly one module (perhaps `[ NO MODULE ]`), one operator and one origin, so any
breakdown adds up to the file's total.
"""
