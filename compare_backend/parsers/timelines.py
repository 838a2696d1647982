"""The reader for timelines in Chrome's JSON trace format, which PyTorch and Ascend both write.

The public functions look into a file without decoding it, so that the captures of a folder can be sorted into runs.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from compare_backend.model.trace import Trace, map_text
from compare_backend.parsers.ascend.layouts import TIMELINE, timeline_export, with_tables
from compare_backend.parsers.ascend.side_files import read_run_info
from compare_backend.parsers.chrome.events import HARDWARE_LANE, OPERATOR_CATEGORIES, process_of
from compare_backend.parsers.chrome.pieces import Decoded, TraceFile, decode_piece, peek
from compare_backend.parsers.chrome.reader import ChromeTrace, rank_in_header, read_chrome_trace
from compare_backend.parsers.gzipped import GZIP_DAMAGE, is_gzipped, open_unpacked
from compare_backend.parsers.names.host_roles import STEP_NAME
from compare_backend.parsers.source import Listing, Reader, Source
from compare_backend.parsers.workers import Reading

_NAMED_LIKE_TRACE = re.compile(r"(rank[-_]?\d+|trace)\.json(\.gz)?$")
_RENAMED = re.compile(r"\.json[^l]|trace", re.IGNORECASE)  # `x.json.1`, `x.trace`
_STEP = re.compile(STEP_NAME.pattern.encode() + b'"')
_WINDOW = re.compile(rb'"(?:Iteration Start: PyTorch Profiler|Record Window End)"[^{}]*"ts": *(\d{1,18})')
_TIME = re.compile(rb'"ts": *(\d{1,18})')
_BASE_TIME = re.compile(rb'"baseTimeNanoseconds": *(\d{1,20})')
_TYPICAL_COMPRESSION = 14
_BLOCK_BYTES = 1 << 20
_PROBE_BYTES = 32 << 10
_ON_HOST = {*OPERATOR_CATEGORIES, "user_annotation", "cuda_runtime"}
_DEVICE_WORK = b'"kernel"', b'"Kernel"', b'"gpu_mem', b'"mtia_ccp', b'"Task Type"'


def is_damaged(source: Source) -> bool:
    return bool(source.problem or (source.timelines and peek(source.file) is None))


def is_host_only(source: Source) -> bool:
    """Whether it is a PyTorch trace without device work. This may take a pass over the file."""
    if not source.timelines or source.is_export or is_damaged(source):
        return False
    with suppress(OSError, *GZIP_DAMAGE):
        return not any(word in block for block in _blocks(source.file) for word in _DEVICE_WORK)
    return False


def first_step(source: Source) -> int | None:
    """Return the number of the file's first step marker. If it has none, this reads the whole file."""
    with suppress(OSError, *GZIP_DAMAGE):
        blocks = _blocks(source.file) if source.timelines else ()
        return next((int(found[1]) for found in map(_STEP.search, blocks) if found), None)
    return None


def clock(source: Source) -> float | None:
    """Return roughly when a PyTorch trace began, in seconds on its host's clock."""
    with suppress(OSError, *GZIP_DAMAGE):
        head = next(_blocks(source.file), b"") if source.timelines and not source.is_export else b""
        if times := sorted(map(int, _TIME.findall(head))):
            return times[len(times) // 2] / 1e6 + sum(map(int, _BASE_TIME.findall(head)[:1])) / 1e9
    return None


def window(source: Source) -> tuple[int, int] | None:
    """Return when PyTorch's profiler started and stopped, in microseconds on its host's clock."""
    with suppress(OSError, *GZIP_DAMAGE):
        if source.timelines and len(times := list(map(int, _WINDOW.findall(_tail(source.file))))) == 2:
            return min(times), max(times)
    return None


def _in_file(path: Path) -> list[Source]:
    if TIMELINE.fullmatch(path.name):
        return [with_tables(path, (path,))]
    return [Source(path, (path,))] if peek(path) else []


def _in_folder(listing: Listing) -> list[Source]:
    others = [file for file in listing.files if not TIMELINE.fullmatch(file.name)]
    usual = {file for file in others if file.name.lower().endswith((".json", ".gz"))}
    traces = [file for file in others if file in usual and _is_trace(file)]
    renamed = [file for file in others if file not in usual and _RENAMED.search(file.name) and peek(file)]
    if exports := timeline_export(listing):
        return [replace(exports[0], passed_over=(*exports[0].passed_over, *traces, *renamed))]
    if not traces:
        return _as_sources(listing, renamed)
    first, *rest = _as_sources(listing, traces)
    return [replace(first, passed_over=tuple(renamed)), *rest]


def _as_sources(listing: Listing, traces: list[Path]) -> list[Source]:
    if len(traces) == 1:  # an export's timeline may have been renamed; only Ascend writes a bare array
        return [replace(with_tables(listing.known_as, (traces[0],)), is_export=b"{" not in (peek(traces[0]) or b"{"))]
    return [Source(file, (file,)) for file in traces]


def _is_trace(file: Path) -> bool:
    """A damaged file that is named like a trace counts as one, so that its damage is reported."""
    return bool(_NAMED_LIKE_TRACE.search(file.name)) or peek(file) is not None


def _weight(source: Source) -> int:
    return sum(file.stat().st_size * (_TYPICAL_COMPRESSION if file.suffix == ".gz" else 1) for file in source.timelines)


def _rank(source: Source) -> int | None:
    rank = read_run_info(source.folder or source.path).rank
    if rank is None and (head := peek(source.file)) and b"{" in head:
        rank = rank_in_header(head.decode(errors="replace"))[0]
        return rank_in_header(_tail(source.file).decode(errors="replace"))[0] if rank is None else rank
    return rank


def _process(source: Source) -> str | None:
    """Return the process id of the first host event. Ascend exports use that field for lanes, so they have none."""
    if source.is_export:
        return None
    with source.file.open("rb") as raw:
        file = TraceFile(source.file, raw)
        file.seek_events()
        for decoded in map(decode_piece, file.pieces(_PROBE_BYTES)):
            if isinstance(decoded, Decoded):
                spans, text = decoded.batch.spans, decoded.batch.text
                if len(tracks := spans.track[map_text(text, spans.category, _ON_HOST.__contains__, bool)]):
                    return process_of(text[tracks[0]])
    return None


def _blocks(path: Path) -> Iterator[bytes]:
    """Yield the file in blocks that overlap a little, so that a word on a boundary is whole in one of them."""
    with open_unpacked(path) as stream:
        block = b""
        while more := stream.read(_BLOCK_BYTES):
            yield (block := block[-32:] + more)


def _tail(path: Path) -> bytes:
    """Return the end of the file, where an on-demand or rewritten trace may have its header."""
    tail = b""
    with open_unpacked(path) as stream:
        if not is_gzipped(path):
            stream.seek(max(path.stat().st_size - _BLOCK_BYTES, 0))
        while block := stream.read(_BLOCK_BYTES):
            tail = tail[-_BLOCK_BYTES:] + block
    return tail


def _is_ascend(trace: ChromeTrace) -> bool:
    """Whether Ascend wrote this timeline, going by the device's lane or by fields that only Ascend has."""
    lanes = {label for (kind, _), label in trace.labels.items() if kind == "process_name"}
    return bool(
        lanes & {HARDWARE_LANE, "MindSpore"}
        or trace.spans.task_type.any()
        or trace.among(trace.flows.category, "async_npu").any()
        or trace.among(trace.spans.category, "enqueue").any()
    )


def _read(source: Source, reading: Reading) -> Trace:
    decoded = read_chrome_trace(list(source.timelines), reading)
    # Imported late, so that decoding starts sooner and neither vendor's traces pay for the other's parser.
    if _is_ascend(decoded):
        from compare_backend.parsers.ascend.text.reader import parse_text

        return parse_text(source, decoded)
    from compare_backend.parsers.kineto import parse_kineto

    return parse_kineto(decoded, reading.flow_category)


TIMELINES = Reader(
    in_file=_in_file,
    in_folder=_in_folder,
    weight=_weight,
    rank=_rank,
    read=_read,
    process=_process,
)
