"""Synthetic runs of models given as nested tuples: (class, own kernel's microseconds, *children)."""

from collections import Counter

from tests.synthetic import Kineto


def call(trace, model, counts, scale=1):
    name, duration, *children = model
    name, _, width = name.partition("/")  # "Linear/8" has inputs of width 8
    with trace.module(f"{name}_{counts[name]}"):
        counts[name] += 1
        if duration:
            trace.op(f"aten::{name.lower()}", duration * scale, shapes=[[2, int(width or 4)]])
        for child in children:
            call(trace, child, counts, scale)


def run_of(model, path, scales=(1, 1, 1)):
    """A step per scale, whose kernels take that many times as long."""
    trace = Kineto()
    for number, scale in enumerate(scales):
        with trace.step(number):
            call(trace, model, Counter(), scale)
            trace.synchronize()
    return trace.write(path)
