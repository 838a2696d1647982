"""Reads from two dumps every figure that the judge in `diagnosis/` needs, so that it opens no tensor itself."""
