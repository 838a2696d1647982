"""Decodes the Chrome trace format, which Kineto and Ascend both write, into columns of events."""
