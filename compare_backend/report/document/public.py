"""Takes folders and host names out of a document, for outputs that get posted or passed around."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from compare_backend.report.document.parts import Document, Table

# PyTorch and torch_npu name a capture `HOST_PID.TIME.pt.trace.json` and `HOST_PID_TIME_ascend_pt`.
_HOST_OF_CAPTURE = re.compile(r"(?<![\w.-])([\w.-]{1,200}?)(?=_\d+\.\d+\.pt\.trace|(?:_\d+)?_\d{14,}_ascend_(?:pt|ms))")
_ROOT = r"(?:/|~\w*/|[A-Za-z]:[\\/]|\\\\)"
_FOLDER = r"""[^\s\\/'"<>|,;()]+"""
# A folder's name may hold spaces, but what ends in a colon or a line number is a file.
_ABSOLUTE_FOLDERS = re.compile(rf"(?<![\w.)\]>%*/\\]){_ROOT}+(?:{_FOLDER}(?:(?<!:) {_FOLDER}){{0,3}}[\\/]+)+")
_FOLDERS_OF_CAPTURE = re.compile(r"(?<![\w./-])(?:[\w.-]+/)+(?=[\w.-]+(?:\.(?:json|gz|db|sqlite|csv|profile)|_pt)\b)")
_ADDRESS = re.compile(r"\b[a-z]+://[^\s,;)]+")


class Redactor:
    """Rewrites text so that an input is called by its role, and any other file by its bare name."""

    def __init__(self, inputs: Iterable[tuple[str, Path]]) -> None:
        """`inputs` are the paths that the user gave, each with what to call it."""
        self._roles: dict[str, str] = {}
        for role, path in inputs:
            for spelling in (str(path), str(path.absolute()), os.path.realpath(path)):
                if spelling.strip("./"):
                    self._roles.setdefault(spelling, role)
        spellings = "|".join(map(re.escape, sorted(self._roles, key=len, reverse=True))) or "(?!)"
        self._input = re.compile(rf"(?<![\w./-])({spellings})(?=[/:]|[\s,;)]|\.?$)")
        # A short name of this machine, such as `gpu`, could as well be a word of the report.
        hosts = {name for name in (platform.node(), platform.node().partition(".")[0]) if re.search(r"[\d.-]", name)}
        hosts |= {host for spelling in self._roles for host in _HOST_OF_CAPTURE.findall(spelling)}
        names = "|".join(map(re.escape, sorted(hosts, key=len, reverse=True))) or "(?!)"
        self._host = re.compile(rf"(?<![A-Za-z\d])(?:{names})(?![A-Za-z\d])")

    def __call__(self, text: str) -> str:
        text = _ADDRESS.sub("ADDRESS", self._input.sub(self._role, text))
        text = _FOLDERS_OF_CAPTURE.sub("", _ABSOLUTE_FOLDERS.sub("", text))
        return self._host.sub("HOST", _HOST_OF_CAPTURE.sub("HOST", text))

    def _role(self, found: re.Match[str]) -> str:
        """Replace an input's path with its role, unless the match is only an ordinary word.

        A folder may be called `base` or `new`. Such a word counts as the path only where a colon or a slash follows it.
        """
        is_word = found[1].isalpha() and not found.string.startswith((":", "/"), found.end())
        return found[1] if is_word else self._roles[found[1]]


def redacted(document: Document, redact: Redactor) -> Document:
    """Return the document with every text that may hold a path put through `redact`."""

    def table(one: Table) -> Table:
        return replace(one, rows=[replace(row, name=redact(row.name), note=redact(row.note)) for row in one.rows])

    return replace(
        document,
        sentence=redact(document.sentence),
        remarks=list(map(redact, document.remarks)),
        gates=[replace(gate, text=redact(gate.text)) for gate in document.gates],
        totals=document.totals and table(document.totals),
        findings=[
            replace(line, name=redact(line.name), where=redact(line.where), reason=redact(line.reason))
            for line in document.findings
        ],
        tables=list(map(table, document.tables)),
        ranks=list(map(redact, document.ranks)),
        warnings=list(dict.fromkeys(map(redact, document.warnings))),
        runs=[replace(run, path="") for run in document.runs],
        sheets_not_made=[(names, redact(reason)) for names, reason in document.sheets_not_made],
    )
