"""A path -> `Dump`. Only here are file formats known.

Opening a dump reads names and shapes; values are read when they are compared. No file can run code, and none can name
a file outside its folder.
"""
