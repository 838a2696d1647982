"""Reads a whole trace file into columns, decoding its pieces in parallel and in bounded memory."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from compare_backend.model.columns import Growing, Interner
from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.trace import Frames, Role, map_text
from compare_backend.parsers.chrome.events import FRAME_CATEGORY, FlowEnds, MemoryEvents, Spans
from compare_backend.parsers.chrome.pieces import (
    MAX_EVENT_BYTES,
    Decoded,
    DecodeFailure,
    Piece,
    TraceFile,
    cut_short,
    decode_piece,
    ends_early,
    oversized_event,
)
from compare_backend.parsers.chrome.values import id_text
from compare_backend.parsers.finishing.call_stacks import FrameStore
from compare_backend.parsers.names.host_roles import role_by_name
from compare_backend.parsers.notices import NoClosingBracket, RepairedValues, UnknownPhases
from compare_backend.parsers.workers import Reading

_AFTER_EVENTS = re.compile(rb'\s*(?:,\s*(?:"|\Z)|\}?\s*\Z)')
_MORE_EVENTS = re.compile(rb'"ph"\s*:|"traceEvents"')


class ChromeTrace(Frozen):
    path: Path
    text: Interner[str]
    spans: Spans  # module calls carry their call stack
    flows: FlowEnds
    memory: MemoryEvents
    labels: dict[tuple[str, str], str]
    header: str  # the JSON around the events
    has_frames: bool
    warnings: list[Notice]
    frames: Frames

    def among(self, ids: np.ndarray, *strings: str) -> np.ndarray:
        return np.isin(ids, self.text.ids(strings), kind="sort")  # which for a few strings just compares with each


def header_value(header: str, key: str) -> Any:
    """One top-level value. The header is never parsed whole, because logs in it may be invalid JSON."""
    place = re.search(rf'"{key}"\s*:\s*', header)
    try:
        return json.JSONDecoder().raw_decode(header, place.end())[0] if place else None
    except (ValueError, RecursionError):
        return None


def rank_in_header(header: str) -> tuple[int | None, int | None]:
    """The rank and the world size, where recorded."""
    info = header_value(header, "distributedInfo")
    stated = (id_text(info.get(key)) if isinstance(info, dict) else "" for key in ("rank", "world_size"))
    rank, world_size = (int(text) if re.fullmatch(r"\d{1,9}", text) else None for text in stated)
    return rank, world_size


@dataclass
class _Envelope:
    """What is learnt about a file apart from its events."""

    header: str = ""
    repairs: int = 0
    unread: int = 0
    warnings: list[Notice] = field(default_factory=list)


def read_chrome_trace(paths: list[Path], reading: Reading) -> ChromeTrace:
    """Reads one trace. There are several `paths` if the exporter sliced it into several files."""
    text, envelope = Interner(""), _Envelope()
    spans, flows, memory, labels = Growing(Spans), Growing(FlowEnds), Growing(MemoryEvents), {}
    with FrameStore() as frames:
        for path in paths:
            for decoded in _decode_file(path, reading, envelope):
                batch, new_ids = decoded.batch, text.ids(decoded.batch.text)
                spans.add(batch.spans.translated(new_ids))
                flows.add(batch.flows.translated(new_ids))
                memory.add(batch.memory.translated(new_ids))
                labels.update(batch.labels)
                frames.add(batch.frames, batch.frame_text)
                envelope.repairs += decoded.repairs
                envelope.unread += batch.unread
        all_spans = spans.finished()
        optimizers = map_text(text.values(), all_spans.name, role_by_name, np.int8) == Role.OPTIMIZER
        calls = np.flatnonzero((all_spans.category == text.id(FRAME_CATEGORY)) | optimizers)
        places = Frames(all_spans.start, all_spans.end, all_spans.name, all_spans.track).take(calls)
        all_spans.stack[calls] = frames.stacks_around(places, text)
        kept = frames.worth_keeping(text)
    if envelope.repairs:
        envelope.warnings.append(RepairedValues(envelope.repairs))
    if envelope.unread:
        envelope.warnings.append(UnknownPhases(envelope.unread))
    tables = all_spans, flows.finished(), memory.finished()
    return ChromeTrace(paths[0], text, *tables, labels, envelope.header, frames.used, envelope.warnings, kept)


def _decode_file(path: Path, reading: Reading, envelope: _Envelope) -> Iterator[Decoded]:
    with path.open("rb") as raw:
        file = TraceFile(path, raw, reading.force)
        file.seek_events()
        outcomes = _decode_ahead(file, reading)
        tail, end = None, 0
        for piece, future in outcomes:
            decoded = future.result()
            if isinstance(decoded, DecodeFailure):
                piece, decoded = _recut(path, piece, decoded, outcomes)
            yield decoded
            reading.progress(f"Reading {path}", file.share_read)
            tail, end = decoded.tail, piece.offset + piece.size
            if tail is not None:
                break
        if tail is not None:
            _close(file, tail, end - len(tail), (piece for piece, _ in outcomes), envelope)
        elif file.is_array:
            envelope.warnings.append(NoClosingBracket())
        else:
            raise cut_short(path, end)


def _decode_ahead(file: TraceFile, reading: Reading) -> Iterator[tuple[Piece, Future[Decoded | DecodeFailure]]]:
    waiting: deque[tuple[Piece, Future[Decoded | DecodeFailure]]] = deque()
    for piece in file.pieces(reading.piece_bytes):
        waiting.append((piece, reading.executor.submit(decode_piece, piece)))
        # Enough wait that no worker runs dry. One that is done goes at once, since it may hold unpacked bytes.
        while waiting and (len(waiting) > 2 * reading.jobs or waiting[0][1].done()):
            yield waiting.popleft()
    yield from waiting


def _recut(
    path: Path, piece: Piece, failure: DecodeFailure, later: Iterator[tuple[Piece, Any]]
) -> tuple[Piece, Decoded]:
    """A piece failed. If the cut after it was a wrong guess, it parses together with what follows."""
    count, following = 1, []
    while not failure.final and (following := [next_piece.read() for next_piece, _ in islice(later, count)]):
        joined = b"".join([piece.read(), *following])
        piece = Piece(piece.offset, len(joined), joined)
        outcome = decode_piece(piece)
        if isinstance(outcome, Decoded):
            return piece, outcome
        if outcome == failure:
            break
        if piece.size > MAX_EVENT_BYTES:
            raise oversized_event(path, piece.offset)
        failure, count = outcome, count * 2
    in_last_event = not following and failure.position is not None and b"}" not in piece.read()[failure.position :]
    if in_last_event and "trailing comma" not in failure.cause:
        raise cut_short(path, piece.offset + piece.size)
    word, place = ("after", failure.start) if failure.position is None else ("near", failure.position)
    raise InputError(f"{path}: not a readable trace {word} byte {piece.offset + place:,}: {failure.cause}")


def _close(file: TraceFile, tail: bytes, offset: int, rest: Iterator[Piece], envelope: _Envelope) -> None:
    """Check what follows the events: a stray bracket must not pass for their end."""
    parts, size = [tail], len(tail)
    for piece in rest:
        parts.append(piece.read())
        if (size := size + piece.size) > MAX_EVENT_BYTES:
            break
    tail = b"".join(parts)
    goes_on = tail.strip() if file.is_array else not _AFTER_EVENTS.match(tail) or _MORE_EVENTS.search(tail)
    if goes_on or size > MAX_EVENT_BYTES:
        raise InputError(f"{file.path}: corrupt near byte {offset:,}: the list of events ends, but the file goes on")
    header = file.head + b"]" + tail
    if not file.is_array and ends_early(header):
        raise cut_short(file.path, offset + size)
    try:
        json.loads(header)
    except (ValueError, RecursionError):
        from compare_backend.parsers.chrome.repair import mend_values

        header, repairs = mend_values(header)
        envelope.repairs += max(repairs, 1)  # what cannot be mended is passed over by `header_value`
    envelope.header = header.decode(errors="replace")
