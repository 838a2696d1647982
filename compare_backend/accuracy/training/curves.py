"""Reads a run folder's training curves from `curves.jsonl`, whose format docs/training.md defines."""

from __future__ import annotations

import codecs
import json
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from compare_backend.accuracy.dumps import step_facts
from compare_backend.accuracy.dumps.storage import reading
from compare_backend.accuracy.training.report import StoredSteps
from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen

_NEWEST_FORMAT = 2


class Block(msgspec.Struct):
    """A top-level part of the model, such as one layer, as the file's first line describes it."""

    name: str
    elements: int
    shapes: int  # a checksum
    dtype: str = ""
    first_weights: list[float] = []


class _Header(msgspec.Struct):
    format_version: int
    shards: int
    blocks: list[Block]


class _Line(msgspec.Struct):
    step: int
    loss: float | None = None
    gradient_norm: list[float] | None = None
    update_norm: list[float] | None = None
    non_finite: list[float] | None = None
    groups: list[dict[str, float | list[int]]] | None = None
    inputs: dict[str, tuple[int | float, int | float, int | float]] = {}
    random: int | None = None
    skipped: bool = False


class SettingCurve(NamedTuple):
    """One setting of one of the optimizer's parameter groups."""

    name: str
    blocks: tuple[int, ...]
    values: np.ndarray


class Curves(Frozen):
    """One run's curves. Arrays have a row for each step, and the norms a column for each block.

    NaN stands for a number that was not measured, and infinity for any that was not finite.
    """

    path: Path
    blocks: list[Block]
    shards: int  # over how many ranks the weights are split; the norms are of this rank's part
    loss: np.ndarray
    gradient_norm: np.ndarray
    update_norm: np.ndarray
    non_finite: np.ndarray  # how many of the block's parameters have a gradient that is not finite
    settings: list[SettingCurve]
    inputs: list[dict[str, tuple[float, float, float]]]  # by argument: the sum, the first column's sum, the squares'
    random: list[int | None]  # a checksum of the generators, if the step drew from them
    skipped: np.ndarray  # by a GradScaler

    def __len__(self) -> int:
        return len(self.loss)


def read_curves(path: Path) -> Curves:
    with reading(path, "file of training curves"):
        first, *texts = path.read_bytes().removeprefix(codecs.BOM_UTF8).split(b"\n")
        header = msgspec.json.decode(first, type=_Header, strict=False)
        if header.format_version > _NEWEST_FORMAT:
            raise InputError(f"{path}: has format {header.format_version}, which needs a newer msprof-compare")
        lines = _lines(texts)
        blocks = len(header.blocks)
        return Curves(
            path,
            header.blocks,
            header.shards,
            loss=_rows([None if line.loss is None else [line.loss] for line in lines], 1)[:, 0],
            gradient_norm=_rows([line.gradient_norm for line in lines], blocks),
            update_norm=_rows([line.update_norm for line in lines], blocks),
            non_finite=_rows([line.non_finite for line in lines], blocks),
            settings=_settings(lines, blocks),
            inputs=[dict(line.inputs) for line in lines],
            random=[line.random for line in lines],
            skipped=np.array([line.skipped for line in lines], bool),
        )


def read_stored_steps(folder: Path | None) -> StoredSteps | None:
    """Return which steps a run folder's tensors and update are of, or None if `folder` is no run folder."""
    if folder is None or not (path := folder / step_facts.FOLDER / step_facts.FACTS).is_file():
        return None
    with reading(path, "record of a step"):
        facts = msgspec.convert(json.loads(path.read_bytes()), step_facts.StepFacts)
    return StoredSteps(facts.step, facts.update_step)


def _lines(texts: list[bytes]) -> list[_Line]:
    decode, lines = msgspec.json.Decoder(_Line, strict=False).decode, []
    for number, text in enumerate(texts, 2):
        try:
            lines += [decode(text)] if text.strip() else []
        except msgspec.DecodeError as error:
            if number <= len(texts):  # a loop that is killed while it writes leaves half of a last line
                raise ValueError(f"line {number}: {error}") from error
    if not lines or any(line.step != step for step, line in enumerate(lines)):
        raise ValueError("its steps do not count up from 0")
    return lines


def _rows(rows: list[list[float] | None], columns: int) -> np.ndarray:
    measured = [step for step, row in enumerate(rows) if row is not None]
    if any(len(row) != columns for row in rows if row is not None):
        raise ValueError(f"a step does not have a number for each of the {columns} blocks")
    numbers = np.array([rows[step] for step in measured], float).reshape(len(measured), columns)
    table = np.full((len(rows), columns), np.nan)
    table[measured] = np.where(np.isfinite(numbers), numbers, np.inf)
    return table


def _settings(lines: list[_Line], blocks: int) -> list[SettingCurve]:
    """Expand the optimizer's settings to a value for every step. The file lists them only when they change."""
    changes = [line for line in lines if line.groups]
    found: dict[tuple[int, str, tuple[int, ...]], np.ndarray] = {}
    for line, until in zip(changes, [*(line.step for line in changes[1:]), len(lines)], strict=False):
        for place, group in enumerate(line.groups or ()):
            own = group["blocks"]
            if not isinstance(own, list) or not all(0 <= block < blocks for block in own):
                raise ValueError(f"step {line.step} has a parameter group of blocks that are not listed")
            for name, value in group.items():
                if name != "blocks":
                    if (key := (place, name, tuple(own))) not in found:
                        found[key] = np.full(len(lines), np.nan)
                    found[key][line.step : until] = value
    return [SettingCurve(name, own, values) for (_, name, own), values in found.items()]
