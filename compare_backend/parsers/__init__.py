"""Finds the captures at a path and reads each into a `Trace`. Only this package knows file formats and vendors.

Captures are recognised by content, never written to, and read in bounded pieces. No piece of device work is dropped
without a warning, and the order of events in a file never changes the result.
"""
