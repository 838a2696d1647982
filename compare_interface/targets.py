"""The files that a comparison is asked to write."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from compare_backend.model.errors import InputError, as_input_error
from compare_backend.pipeline.overwriting import check_replaceable
from compare_backend.report.output_files import STANDARD_OUTPUT, check_targets, workbook_path

PathLike = str | os.PathLike[str]


class Targets(NamedTuple):
    """Where each output goes, if anywhere."""

    workbook: Path | None
    json: Path | None
    markdown: Path | None
    html: Path | None
    timeline: Path | None
    profile: Path | None

    @classmethod
    def of(cls, output_path: PathLike | None = None, **files: PathLike | None) -> Targets:
        paths = {name: Path(path).expanduser() for name, path in files.items() if path is not None}
        if stray := {name for name, path in paths.items() if path == STANDARD_OUTPUT} - {"json", "markdown"}:
            raise InputError(f"--{min(stray)} needs a file; only --json and --markdown take - for standard output")
        workbook = None if output_path is None else workbook_path(Path(output_path).expanduser())
        return cls(workbook, *map(paths.get, cls._fields[1:]))

    def check(self, inputs: Sequence[Path]) -> None:
        """Refuses an output that cannot be written, or whose writing would do harm."""
        check_targets(self, inputs)
        with as_input_error():
            for path in filter(None, self):
                check_replaceable(path, by_profile=path is self.profile)
