"""Typed values -> sentences. Each file words the notices of one stage."""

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
