"""Tells when two CPU runs may differ in memory that their traces do not show.

A CPU's trace lacks whatever was allocated before it began, such as the weights and the optimizer's state. If there are
signs that those changed by an unknown amount, a memory gate must not pass.
"""

from __future__ import annotations

from typing import Literal

from compare_backend.findings.memory.side import SideMemory
from compare_backend.model.notice import Notice


class MemoryUnseen(Notice, frozen=True):
    """Something that was allocated before the recording differs, by an unknown amount."""

    what: Literal["optimizer state", "copy of the weights", "weights"]
    optimizers: tuple[str, str] = ("", "")


def doubt_about(base: SideMemory, comparison: SideMemory, budget: float) -> MemoryUnseen | None:
    """Return the reason why unseen memory could decide whether the peak rose by over the share `budget`."""
    if not (base.hints and comparison.hints):
        return None
    old, new = base.hints, comparison.hints
    state = MemoryUnseen("optimizer state", (old.optimizer, new.optimizer))
    room = (1 + budget) * base.peak - comparison.peak
    if not (old.is_inferred and new.is_inferred):
        return state if room >= 0 and old.optimizer != new.optimizer else None
    updates_differ = old.unsized_update != new.unsized_update
    if room < 0:
        # The base may have held as much state as the comparison, unseen.
        return state if old.unsized_update and updates_differ and room + new.state - old.state >= 0 else None
    if new.unsized_update and (updates_differ or (new.optimizer and new.weights > (1 + budget) * old.weights)):
        return state
    if new.copies_weights and not old.copies_weights:
        return MemoryUnseen("copy of the weights")
    if old.uncounted_weights is not None and new.uncounted_weights is not None:
        has_more = new.uncounted_weights - old.uncounted_weights > room
    else:
        measures = (old.frozen_layers, new.frozen_layers), (old.layer_outputs, new.layer_outputs)
        has_more = new.frozen_layers > 0 and any(after > (1 + budget) * before for before, after in measures)
    return MemoryUnseen("weights") if has_more else None
