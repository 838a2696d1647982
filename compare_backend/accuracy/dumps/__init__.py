"""Reads a file or folder of tensors into a `Dump`. Only this package knows file formats; start at `opening.py`.

Opening a dump reads names and shapes. Values are read when they are compared. No file can run code, and none can name a
file outside its folder.
"""
