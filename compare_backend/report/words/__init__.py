"""Turns the typed results of the other stages into sentences.

Each file registers with `say` the sentences for one subject, which is why they are all imported here.
"""

from compare_backend.report.words import (  # noqa: F401
    commands,
    comparability,
    diagnosis,
    faults,
    findings,
    folders,
    host,
    placement,
    ranks,
    reading,
    steps,
    tensors,
    training,
    verdict,
    workloads,
)
from compare_backend.report.words.saying import say

__all__ = ["say"]
