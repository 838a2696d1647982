"""The types that the stages hand to each other, and the algorithms on arrays that several of them share.

A `Trace` goes in, a `Sheet` comes out, and an `InputError` says why that was not possible.

A trace is numpy columns. Times are int64 nanoseconds, text is an index into one list of strings (0 is the empty
string), and a reference to another row is its index, or -1 for none.
"""
