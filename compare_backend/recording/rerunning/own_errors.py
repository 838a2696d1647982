"""Measures a tensor's error against its reference on the device, so that a replay stores figures, not tensors."""

import math
from typing import Any

import torch

from compare_backend.accuracy.checks.masks import HIGHEST_MASK
from compare_backend.accuracy.checks.metrics import measure, share
from compare_backend.accuracy.dumps.dump import Key
from compare_backend.accuracy.dumps.step_facts import OwnError
from compare_backend.accuracy.tensors import as_tensor, dtype_name
from compare_backend.recording.watching.dump import widened

_MOST_ROWS = 256
_SHARE_OF_WORST_ROW = 0.1  # rows with a smaller relative error than this times the worst one's count as right


def own_error(
    key: Key, owner: str, name: str, reference: torch.Tensor, values: torch.Tensor, scale: float = 1.0
) -> tuple[OwnError, torch.Tensor | None]:
    """Return the error's figures, and the difference itself unless it is zero or cannot be measured.

    `owner` is the module whose code made the tensor, and `name` the reference's name for it. `values` are divided by
    `scale`, a GradScaler's factor.
    """
    dtypes = dtype_name(reference.dtype), dtype_name(values.dtype)
    role: Any = key.role.value
    figures = OwnError(key.call.module, key.call.number, role, key.slot, owner, name, dtypes, 0.0, 0.0, 0.0)
    if not reference.is_floating_point():
        wrong = reference != values
        if wrong.any():
            figures.error, figures.rows = None, _few(wrong.any(-1) if wrong.dim() > 1 else wrong)
        return figures, None
    expected = widened(reference)
    difference = (widened(values) if scale == 1 else widened(values) / scale) - expected
    norm, distance = float(torch.linalg.vector_norm(expected)), float(torch.linalg.vector_norm(difference))
    if not (norm < -HIGHEST_MASK and math.isfinite(distance)):  # masks and NaNs have rules of their own
        exact = measure(as_tensor(reference), as_tensor(values if scale == 1 else widened(values) / scale))
        norm, error = exact.base_norm or 0.0, exact.relative_error
        figures.error = None if exact.unmatched_non_finite or error == math.inf else error
        difference = torch.where((expected > HIGHEST_MASK) & difference.isfinite(), difference, 0.0)
        expected = torch.where((expected > HIGHEST_MASK) & expected.isfinite(), expected, 0.0)
    else:
        figures.error = share(distance, norm) if norm or not distance else None
    figures.size = norm / math.sqrt(max(reference.numel(), 1))
    if not figures.error:
        return figures, None
    figures.gain = float(difference.reshape(-1).dot(expected.reshape(-1))) / norm**2
    if not key.role.forward:
        figures.spread = float(difference.abs().sum() / expected.abs().sum())
        return figures, difference
    hidden = measure(as_tensor(reference), as_tensor(values))
    figures.ordinary_error, figures.worst_row = hidden.ordinary_error, hidden.worst_row
    if difference.dim() > 1:
        by_row = torch.linalg.vector_norm(difference, dim=-1) / torch.linalg.vector_norm(expected, dim=-1)
        by_row = by_row.nan_to_num(0.0)
        figures.rows = _few(by_row > _SHARE_OF_WORST_ROW * by_row.max())
    return figures, difference


def _few(wrong: torch.Tensor) -> list[int]:
    """List the rows that are marked wrong, or none if there are too many for the list to say anything."""
    rows = wrong.reshape(-1).nonzero().reshape(-1)
    return rows.tolist() if len(rows) <= min(wrong.numel() / 2, _MOST_ROWS) else []
