"""Compares logits: as a whole tensor, and token by token for cosine and top-1 agreement."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from compare_backend.accuracy.checks.comparison import Status, TensorComparison, compare_alone
from compare_backend.accuracy.checks.masks import are_masks
from compare_backend.accuracy.dumps.dump import Record
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.tensors import Tensor, widen
from compare_backend.model.errors import InputError


@dataclass(frozen=True, kw_only=True)
class LogitsComparison(TensorComparison):
    token_cosines: np.ndarray | None = field(default=None, compare=False)  # 0 where only one side is all zeros
    mean_token_cosine: float | None = None
    min_token_cosine: float | None = None
    top1_agreement: float | None = None  # the share of tokens whose largest logit is at the same place

    def __str__(self) -> str:
        if self.token_cosines is None:
            return super().__str__()
        return (
            f"{super().__str__()}\n  per token: mean cosine {self.mean_token_cosine:.6f}, "
            f"lowest {self.min_token_cosine:.6f}, top-1 agreement {self.top1_agreement:.2%}"
        )


def compare_token_logits(name: str, base: Tensor, comparison: Tensor, options: AccuracyOptions) -> LogitsComparison:
    if not base.shape or base.dtype.startswith("complex"):
        raise InputError("logits must be real numbers with the vocabulary as their last axis")
    result = LogitsComparison(**vars(compare_alone(name, Record.of(base), Record.of(comparison), options)))
    if result.max_difference is None:
        return result
    pieces, agreeing = [], 0
    for first, second in zip(token_rows(base), token_rows(comparison), strict=True):
        agreeing += int(np.count_nonzero(first.argmax(axis=1) == second.argmax(axis=1)))
        pieces.append(_row_cosines(first, second, result.dtypes))
    cosines = np.concatenate(pieces).reshape(base.shape[:-1])
    result = replace(
        result,
        token_cosines=cosines,
        mean_token_cosine=float(cosines.mean()),
        min_token_cosine=float(cosines.min()),
        top1_agreement=agreeing / math.prod(cosines.shape),
    )
    if result.passed and cosines.min() < options.least_cosine:  # one wrong token hides among many right ones
        token = [int(axis) for axis in np.unravel_index(cosines.argmin(), cosines.shape)]
        reason = f"token {token} has cosine {cosines.min():.6f}, below the threshold of {options.least_cosine:g}"
        return replace(result, status=Status.FAIL, reason=reason)
    return result


def token_rows(tensor: Tensor) -> Iterator[np.ndarray]:
    """Regroup a tensor's blocks into arrays of whole rows, one row for each token."""
    width, rest = tensor.shape[-1], np.empty(0)
    for block in tensor.blocks():
        rest = np.concatenate([rest, widen(block)])
        if whole := len(rest) // width * width:
            yield rest[:whole].reshape(-1, width)
            rest = rest[whole:]


def _row_cosines(first: np.ndarray, second: np.ndarray, dtypes: tuple[str, str]) -> np.ndarray:
    kept = np.isfinite(first) & np.isfinite(second) & ~are_masks(first, second, dtypes)
    first, second = (_unit_rows(np.where(kept, side, 0.0)) for side in (first, second))
    return np.where((first == second).all(axis=1), 1.0, np.einsum("ij,ij->i", first, second).clip(-1, 1))


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    rows = rows / np.maximum(np.abs(rows).max(axis=1, keepdims=True), np.finfo(np.float64).tiny)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.finfo(np.float64).tiny)
