"""Which rank a capture is of, without reading its events."""

import gzip
import re
import zlib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

from compare_backend.model.errors import InputError
from compare_backend.parsers.ascend.database import recorded_rank
from compare_backend.parsers.ascend.side_files import read_run_info
from compare_backend.parsers.ascend.sqlite_file import open_database
from compare_backend.parsers.chrome.pieces import peek
from compare_backend.parsers.kineto import rank_in_header
from compare_backend.parsers.locate import Source
from compare_backend.parsers.workers import usable_cores

_RANK = re.compile(r"rank[-_]?(?:id[-_]?)?(\d{1,6})(?!\d)", re.IGNORECASE)
_HINTS = (
    re.compile(r"(?:_profiler|msmonitor_\d+_\d+)_(\d{1,6})\.db$"),
    # Not before a process id or a date: there it is part of a host's name, as in `worker-3_1234.<time>`.
    re.compile(r"(?:worker|device)[-_]?(\d{1,6})(?!\d|_\d+[._]\d{13}|_\d{17})", re.IGNORECASE),
)
_PROCESS_AND_TIME = re.compile(r"(.+_\d+)[._](\d{13,})")
_ONE_JOB_SECONDS = 60
_NAMED_CAPTURES = 3
_TAIL_BYTES = 1 << 20


def captures_by_rank(root: Path, sources: list[Source]) -> tuple[dict[int, Source], list[str]]:
    """One capture for each rank, and warnings on what was guessed or left out."""
    captures, warnings = _grouped(root, sources)
    unnumbered = captures.pop(None, [])
    if not captures and len(sources) == 1:
        return {0: sources[0]}, []
    if not captures and _of_one_job(unnumbered):
        by_name = dict(enumerate(sorted(unnumbered, key=_natural)))
        return by_name, [f"{root}: the captures record no rank, so they are numbered in the order of their names"]
    if len(captures) < 2 <= len(sources) and not (captures and any(map(_is_damaged, unnumbered))):
        raise InputError(
            f"{root}: holds {len(sources)} captures that are not different ranks ({_listed(root, sources)}); "
            "name one, or put rank<N> in their names"
        )
    if unnumbered:
        warnings.append(f"{root}: left out, since neither contents nor name tell a rank: {_listed(root, unnumbered)}")
    chosen = {rank: max(several, key=_age) for rank, several in captures.items() if rank is not None}
    if repeated := sorted(rank for rank in chosen if len(captures[rank]) > 1):
        first, others = repeated[0], len(repeated) - 1
        warnings.append(
            f"{root}: rank {first} has {len(captures[first])} captures; the last, {_listed(root, [chosen[first]])}, "
            "is used" + f" (likewise for {others} more rank(s))" * (others > 0)
        )
    return chosen, warnings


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
    names = file.relative_to(root).parts or (file.name,)
    matches = (pattern.findall(name) for pattern in (_RANK, *_HINTS) for name in names)
    return next((int(numbers[-1]) for numbers in matches if numbers), None)  # the last: `tp_rank1_rank5`


def _grouped(root: Path, sources: list[Source]) -> tuple[dict[int | None, list[Source]], list[str]]:
    with ThreadPoolExecutor(usable_cores()) as threads:  # reaching a gzip file's tail takes a while, but no GIL
        recorded = list(threads.map(rank_recorded, sources))
    named, warnings = [rank_in_name(source, root) for source in sources], []
    pairs = {(rank, name) for rank, name in zip(recorded, named, strict=True) if rank is not None}
    if len(pairs) > 1 and len(same := {rank for rank, _ in pairs}) == 1 and None not in named:
        warnings.append(f"{root}: every capture records rank {same.pop()}, so their names tell the ranks")
        recorded = named
    captures = defaultdict(list)
    for source, rank, name in zip(sources, recorded, named, strict=True):
        captures[name if rank is None else rank].append(source)
    return captures, warnings


def _is_damaged(source: Source) -> bool:
    return bool(source.problem or (source.timelines and peek(source.timelines[0]) is None))


def _of_one_job(sources: list[Source]) -> bool:
    """Captures named `<host>_<pid>.<time>`: each by another process, all at about the same time."""
    stamps = {found[1]: found[2] for source in sources if (found := _PROCESS_AND_TIME.match(source.path.name))}
    times = [_seconds(stamp) for stamp in stamps.values()]
    return len(stamps) == len(sources) and max(times) - min(times) <= _ONE_JOB_SECONDS


def _seconds(stamp: str) -> float:
    """torch_npu writes the date to the millisecond, and PyTorch the milliseconds or nanoseconds since 1970."""
    try:
        return datetime.strptime(stamp, "%Y%m%d%H%M%S%f").timestamp() if len(stamp) == 17 else int(stamp[:10])
    except ValueError:
        return int(stamp)


def _age(source: Source) -> tuple[list[str], str]:
    """By the time in the name. Copying changes the time of the file."""
    return re.findall(r"\d{10,}", source.path.name)[-1:], _natural(source)


def _natural(source: Source) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(source.path))


def _listed(root: Path, sources: list[Source]) -> str:
    names = [str(source.path.relative_to(root)) for source in sources[:_NAMED_CAPTURES]]
    return ", ".join(names) + ", ..." * (len(sources) > _NAMED_CAPTURES)


def _tail(path: Path) -> bytes:
    """Where the header of an on-demand or rewritten trace may lie."""
    with path.open("rb") as file:
        if file.read(2) != b"\x1f\x8b":
            file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
            return file.read()
    tail = b""
    with gzip.open(path) as stream:
        while block := stream.read(_TAIL_BYTES):
            tail = tail[-_TAIL_BYTES:] + block
    return tail
