"""Which rank a capture is of, without reading its events."""

import gzip
import re
import zlib
from pathlib import Path

from compare_backend.model.errors import InputError
from compare_backend.parsers.ascend.database import recorded_rank
from compare_backend.parsers.ascend.side_files import read_run_info
from compare_backend.parsers.ascend.sqlite_file import open_database
from compare_backend.parsers.chrome.pieces import peek
from compare_backend.parsers.kineto import rank_in_header
from compare_backend.parsers.locate import Source

_RANK_IN_NAME = re.compile(r"(?:rank|worker|_profiler|device)[-_]?(\d{1,6})(?!\d)", re.IGNORECASE)
_TAIL_BYTES = 1 << 20


def rank_recorded(source: Source) -> int | None:
    """None also if the capture is damaged; reading it will say how."""
    try:
        rank = read_run_info(source.folder or source.path).rank
        if rank is None and source.database:
            with open_database(source.database) as database:
                return recorded_rank(database)
        if rank is None and source.timelines and (head := peek(source.timelines[0])) and b"{" in head:
            rank = rank_in_header(head.decode(errors="replace"))[0]
            return rank_in_header(_tail(source.timelines[0]).decode(errors="replace"))[0] if rank is None else rank
    except (InputError, OSError, EOFError, zlib.error):
        return None
    return rank


def rank_in_name(source: Source, root: Path) -> int | None:
    """The outermost name below `root` that has one: `rank3/rank0.pt.trace.json.gz` is rank 3."""
    file = source.database or (source.timelines[0] if source.timelines else source.path)
    found = _RANK_IN_NAME.search(str(file.relative_to(root)) if file != root else file.name)
    return int(found[1]) if found else None


def _tail(path: Path) -> bytes:
    with path.open("rb") as file:
        if file.read(2) != b"\x1f\x8b":
            file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
            return file.read()
    tail = b""
    with gzip.open(path) as stream:
        while block := stream.read(_TAIL_BYTES):
            tail = tail[-_TAIL_BYTES:] + block
    return tail
