"""Reads the small JSON files that lie beside a trace, and refuses a damaged one by name."""

import json
from pathlib import Path
from typing import Any

import msgspec

from compare_backend.model.errors import InputError
from compare_backend.model.model_memory import MODEL_MEMORY_FILE, ModelMemory
from compare_backend.parsers.stand_ins import stand_in


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())  # unlike orjson, takes the byte-order marks that Windows editors add
    except (ValueError, RecursionError) as error:
        cause = f"the file {what}" if (what := stand_in(path)) else f"not valid JSON ({error})"
        raise InputError(f"{path}: {cause}") from error


def read_module_list(path: Path) -> list[tuple[str | None, str]]:
    """Read a run folder's modules.json, as (dotted name, class) in the order of the first call."""
    entries = read_json(path)
    if not isinstance(entries, list) or not all(map(_is_module, entries)):
        raise InputError(f'{path}: expected a list of {{"name": ..., "class": ...}}')
    return [(entry["name"], entry["class"]) for entry in entries]


def read_model_memory(folder: Path) -> dict[str, ModelMemory]:
    """Read a run folder's model_memory.json, by device. A folder without one gives an empty result."""
    if not (path := folder / MODEL_MEMORY_FILE).is_file():
        return {}
    try:
        return msgspec.convert(read_json(path), dict[str, ModelMemory])
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: not as record() writes it: {error}") from error


def _is_module(entry: Any) -> bool:
    return (
        isinstance(entry, dict) and isinstance(entry.get("name", 0), str | None) and isinstance(entry.get("class"), str)
    )
