"""What the stages hand to each other: a `Trace` going in, a `Sheet` coming out, an `InputError` when neither can be.

A trace is numpy columns. Times are int64 nanoseconds, text is an index into one list of strings (0 is the empty
string), and a reference to another row is its index, or -1 for none.
"""
