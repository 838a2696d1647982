"""Moves recordings from the scratch folder to where the user wants them."""

from __future__ import annotations

import itertools
import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from compare_backend.commands.rounds import Recording
from compare_backend.model.errors import InputError
from compare_backend.recording.portable.run_folder import RecordingError, remove_other_layouts, staged_run

_TENSOR_FOLDERS = ("tensors", "diagnosis")


class _OnlyLookingError(Exception):
    """Raised inside `staged_run` to abandon it, so that it checks the folder and changes nothing."""


def check_recordable(folder: Path) -> None:
    """Raise `InputError` if `keep` would refuse this folder, so that the user hears of it before the command runs."""
    try:
        for place in (folder, *filter(Path.is_dir, folder.glob("rank[0-9]*"))):
            with suppress(_OnlyLookingError), staged_run(place):
                raise _OnlyLookingError
    except RecordingError as error:
        raise InputError(str(error)) from None


def keep(recording: Recording, folder: Path) -> Path:
    """Move a recording and its tensors into `folder`. An earlier recording there is replaced; other files stay."""
    ranks = [path.name for path in recording.folder.glob("rank*") if path.name[4:].isdecimal()]
    try:
        with ExitStack() as staged:
            for rank in ranks or [""]:
                entries = list((recording.folder / rank).glob("[!.]*"))
                if recording.tensors:
                    entries += filter(Path.exists, (recording.tensors / rank / name for name in _TENSOR_FOLDERS))
                staging = staged.enter_context(staged_run(folder / rank))
                for entry in entries:
                    shutil.move(entry, staging / entry.name)
    except RecordingError as error:
        raise InputError(str(error)) from None
    remove_other_layouts(folder, len(ranks))
    return folder


def keep_side(recordings: Sequence[Recording], folder: Path) -> list[Path]:
    """Keep one side's recordings: the first in `folder`, and the others, numbered, under `<folder>_repeats`."""
    repeats = folder.with_name(f"{folder.name}_repeats")
    return [keep(one, repeats / f"{number:02}" if number else folder) for number, one in enumerate(recordings)]


def unused_folder(wanted: Path) -> Path:
    """Return `wanted`, or that name with a number if it is taken. An earlier run may be this comparison's base."""
    names = itertools.chain([wanted], (wanted.with_name(f"{wanted.name}_{number}") for number in itertools.count(2)))
    return next(folder for folder in names if not os.path.lexists(folder))
