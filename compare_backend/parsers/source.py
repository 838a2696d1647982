"""Describes a capture that has been found but not yet read, and the functions that a format's reader must provide."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from compare_backend.model.frozen import Frozen
from compare_backend.model.trace import Phase, Trace
from compare_backend.parsers.workers import Reading


class Gpu(Frozen):
    """One GPU in a file that can hold several, such as an Nsight Systems export."""

    contexts: tuple[tuple[int, int], ...]  # each process that used it, with the number that it knew it by
    number: int
    rank: int | None = None  # if the file states one
    alone: bool = True  # in its file
    session: tuple[int, int] | None = None  # when the file's recording began and ended, in nanoseconds since 1970


class Source(Frozen):
    """The files that one rank recorded, with what is known about them before any event is read."""

    path: Path  # the file or folder that people know it by
    timelines: tuple[Path, ...] = ()  # more than one only if the exporter sliced it
    database: Path | None = None
    kernel_tables: tuple[Path, ...] = ()
    folder: Path | None = None  # where an Ascend export's other files lie
    reader: str = "timeline"  # its key in `READERS`; this and `weight` are filled in when it is found
    weight: int = 0  # how many bytes of JSON would take as long to read
    problem: str = ""  # why it cannot be read; kept for later, since other ranks still can be
    gpu: Gpu | None = None
    is_export: bool = False  # the other forms of the same export lie in its folder
    passed_over: tuple[Path, ...] = ()  # other captures that lay with it, and gave way to it
    parts: tuple[Source, ...] = ()  # if it was recorded in several files; the other fields are the first's
    phase: Phase = Phase.NONE  # as its name tells
    step_number: int | None = None  # likewise, of a file that holds one step

    @property
    def files(self) -> tuple[Path, ...]:
        return (*self.timelines, *([self.database] if self.database else []), *self.kernel_tables)

    @property
    def file(self) -> Path:
        return next(iter(self.files), self.path)


class Listing(Frozen):
    """The files of one folder.

    Messages call it `known_as`, which for an Ascend output folder is the folder around it.
    """

    folder: Path
    files: list[Path]
    known_as: Path


class Reader(Frozen):
    """How to find and read captures of one format. Go by content where possible, since people rename files."""

    in_file: Callable[[Path], list[Source]]  # the captures in a file; none if it is of another format
    in_folder: Callable[[Listing], list[Source]]  # the same for one folder, without its subfolders
    weight: Callable[[Source], int]  # about how many bytes of JSON take as long to read; decides how many workers start
    rank: Callable[[Source], int | None]  # the one that the capture records
    read: Callable[[Source, Reading], Trace]  # may hand slow parts to the workers of `Reading`
    process: Callable[[Source], object] = lambda source: None  # equal for captures of one process; None if unknown
