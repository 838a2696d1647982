"""Keeps a small sketch of each tensor from calls that come too late to be stored, as in a long generation.

A sketch sums a tensor's elements, with fixed random signs, into a few buckets. The relative distance between two
sketches estimates that between their tensors.
"""

import json
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from compare_backend.accuracy.checks.masks import HIGHEST_MASK
from compare_backend.accuracy.dumps.dump import Key
from compare_backend.recording.watching.dump import TensorDump, plain_values, sample

SKETCHED_CALLS = 1024  # calls of one module; beyond these, only the outermost module is sketched
_BUCKETS = 16
_MOST_ELEMENTS = 1 << 16
_BATCH = 4096  # sketches that are moved to the host together


@lru_cache
def _signs(device: torch.device) -> torch.Tensor:
    """The fixed random signs. Stored sketches depend on them, and numpy promises never to change `RandomState`."""
    with torch.inference_mode(False):
        return torch.from_numpy(np.random.RandomState(0).randint(2, size=_MOST_ELEMENTS) * 2 - 1).float().to(device)


class LateSketches:
    """Collects the sketches of one step, and writes them as one file."""

    def __init__(self) -> None:
        self._series: dict[tuple[str, str, str, str], int] = {}
        self._index: list[tuple[int, int, int]] = []
        self._waiting: list[torch.Tensor] = []
        self._on_host: list[torch.Tensor] = []

    def add(self, key: Key, owner: str, outer_call: int, tensor: torch.Tensor) -> None:
        values = plain_values(tensor)
        if values is None or not values.is_floating_point():
            return
        values = sample(values, _MOST_ELEMENTS).reshape(-1).float()
        values = values.masked_fill(values <= HIGHEST_MASK, 0.0) * _signs(values.device)[: len(values)]
        if self._waiting and (len(self._waiting) == _BATCH or self._waiting[0].device != values.device):
            self._move_to_host()
        self._waiting.append(torch.nn.functional.pad(values, (0, -len(values) % _BUCKETS)).view(-1, _BUCKETS).sum(0))
        series = self._series.setdefault((key.call.module, key.role.value, key.slot, owner), len(self._series))
        self._index.append((series, key.call.number, outer_call))

    def save(self, path: Path) -> None:
        if self._index:
            self._move_to_host()
            file = TensorDump(None)
            file.tensors = {"index": torch.tensor(self._index, dtype=torch.int32), "sketches": torch.cat(self._on_host)}
            file.save(path, series=json.dumps(list(self._series)))

    def _move_to_host(self) -> None:
        self._on_host.append(torch.stack(self._waiting).cpu())
        self._waiting = []
