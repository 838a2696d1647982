"""Typed values -> sentences. Each file words the notices of one stage."""

from compare_backend.report.words import diagnosis, folders, reading, steps, tensors  # noqa: F401
from compare_backend.report.words.saying import say

__all__ = ["say"]
