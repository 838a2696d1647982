"""A path -> a `Trace`. Only here are file formats and vendors known.

Captures are recognised by content, never written to, and read in bounded pieces. No piece of device work is dropped
without a warning, and the order of events in a file never changes the result.
"""
