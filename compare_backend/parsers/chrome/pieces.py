"""Cuts a trace file into pieces that can be decoded in parallel, and decodes one piece.

A pattern guesses where one event ends and the next begins. If it matched inside a string instead, the piece before the
cut is not valid JSON, and `reader.py` joins it to the next.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import msgspec

from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.parsers.chrome.events import EventBatch
from compare_backend.parsers.chrome.gathering import Gatherer
from compare_backend.parsers.gzipped import GZIP_DAMAGE, GZIP_MAGIC, unpacking

MAX_EVENT_BYTES = 64 << 20  # with the events that share its piece
MAX_EXPANSION = 200  # real traces expand 10 to 25 times
EXPANSION_CHECKED_FROM = 256 << 20

_ARRAY_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[")
_OBJECT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:\{|\Z)")
_EVENTS_START = re.compile(rb'"traceEvents"\s*:\s*\[')
_BETWEEN_EVENTS = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|pid|tid|ts|dur|args|id|bp)"\s*:)')
_EVENT_KEY = re.compile(rb'"ph"\s*:')
_CUT_WINDOW_BYTES = 16 << 10
_SLICE_BYTES = 96 << 10  # of events whose objects fit in the processor's cache; see `gathering.py`
_SNIFFED_BYTES = 4 << 20


class Piece(Frozen):
    """A stretch of the file that holds whole events, each followed by its comma."""

    offset: int  # in the decompressed file
    size: int
    source: bytes | Path  # for a worker, reading a plain file is cheaper than being sent the bytes

    def read(self) -> bytes:
        if isinstance(self.source, bytes):
            return self.source
        with self.source.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)


class Decoded(Frozen):
    batch: EventBatch
    repairs: int
    tail: bytes | None  # what follows the array of events, if that ends in this piece


class DecodeFailure(Frozen):
    position: int | None  # in the piece, if the decoder tells
    cause: str
    final: bool = False  # the JSON is sound, so neither a repair nor another cut can help
    start: int = 0  # of the events that were being decoded, from which an index in `cause` counts


class TraceFile:
    """An open trace, plain or gzipped, positioned at its first event."""

    def __init__(self, path: Path, file: BinaryIO, force: bool = False) -> None:
        self.path, self._file, self._force = path, file, force
        self.compressed = file.read(2) == GZIP_MAGIC
        self.size = file.seek(0, 2)
        file.seek(0)
        self._stream = unpacking(file) if self.compressed else file
        self._bytes_read = 0
        self._buffer = b""
        self.head = b""
        self.is_array = False

    @property
    def share_read(self) -> float:
        return min(self._file.tell() / self.size, 1)

    def seek_events(self, limit: int = MAX_EVENT_BYTES) -> None:
        text = self._read(1 << 16)
        if not text:
            raise InputError(f"{self.path}: the file is empty")
        start = _ARRAY_START.match(text)
        self.is_array = start is not None
        if not self.is_array and not _OBJECT_START.match(text):
            raise InputError(f"{self.path}: not a profiler trace: it does not begin as JSON in UTF-8")
        while not (start := start or _EVENTS_START.search(text)):
            if len(text) > limit:
                raise InputError(f'{self.path}: not a profiler trace: no "traceEvents" in its first {limit >> 20} MB')
            if not (more := self._read(len(text))):
                if ends_early(text):
                    raise cut_short(self.path, len(text))
                raise InputError(f'{self.path}: not a profiler trace: the JSON has no "traceEvents" list')
            text += more
        self.head, self._buffer = text[: start.end()], text[start.end() :]

    def pieces(self, size: int) -> Iterator[Piece]:
        return self._streamed(size) if self.compressed else self._located(size)

    def _located(self, size: int) -> Iterator[Piece]:
        """Cuts a plain file. Only the bytes around each cut are read here, and the workers read the rest."""
        offset, window = len(self.head), _CUT_WINDOW_BYTES
        while True:
            self._file.seek(offset + size)
            text = self._file.read(window)
            if cut := _BETWEEN_EVENTS.search(text):
                yield Piece(offset, size + cut.end(), self.path.absolute())
                offset, window = offset + size + cut.end(), _CUT_WINDOW_BYTES
            elif len(text) < window:
                yield Piece(offset, self.size - offset, self.path.absolute())
                return
            elif window >= MAX_EVENT_BYTES - size:
                raise oversized_event(self.path, offset)
            else:
                window = min(4 * window, MAX_EVENT_BYTES - size)

    def _streamed(self, size: int) -> Iterator[Piece]:
        offset, text = len(self.head), self._buffer
        while True:
            if cut := _BETWEEN_EVENTS.search(text, size, MAX_EVENT_BYTES):
                yield Piece(offset, cut.end(), text[: cut.end()])
                offset, text = offset + cut.end(), text[cut.end() :]
            elif len(text) > MAX_EVENT_BYTES:
                raise oversized_event(self.path, offset)
            elif more := self._read(max(size - len(text), len(text) - size) + _CUT_WINDOW_BYTES):
                text += more
            else:
                yield Piece(offset, len(text), text)
                return

    def starts_with_events(self) -> bool:
        return not self.is_array or bool(_EVENT_KEY.search(self._buffer))

    def _read(self, size: int) -> bytes:
        try:
            data = self._stream.read(size)
        except GZIP_DAMAGE as error:
            place = f"before byte {self._file.tell():,}"  # it is read in large blocks
            raise InputError(f"{self.path}: the gzip data is cut short or corrupt {place} ({error})") from error
        self._bytes_read += len(data)
        if not self._force and self._bytes_read > max(EXPANSION_CHECKED_FROM, MAX_EXPANSION * self._file.tell()):
            raise InputError(f"{self.path}: expands more than {MAX_EXPANSION} times, the limit; --force lifts it")
        return data


def oversized_event(path: Path, offset: int) -> InputError:
    return InputError(f"{path}: an event after byte {offset:,} is larger than the limit of {MAX_EVENT_BYTES >> 20} MB")


def cut_short(path: Path, size: int) -> InputError:
    return InputError(f"{path}: the trace is cut short at byte {size:,}; its lost kernels would look like a speed-up")


def ends_early(data: bytes) -> bool:
    """Whether this JSON object stops before its last brace."""
    text = data.decode("utf-8-sig", errors="replace").rstrip()
    try:
        json.JSONDecoder().raw_decode(text.lstrip())
    except json.JSONDecodeError as error:
        return error.pos >= len(error.doc) or not text.endswith("}")
    except (ValueError, RecursionError):
        return not text.endswith("}")
    return False


def peek(path: Path) -> bytes | None:
    """What comes before a trace's events, or None if the file does not begin like a trace."""
    with path.open("rb") as file:
        trace = TraceFile(path, file)
        try:
            trace.seek_events(_SNIFFED_BYTES)
        except InputError:
            return None
        return trace.head if trace.starts_with_events() else None


def decode_piece(piece: Piece) -> Decoded | DecodeFailure:
    """Decodes a piece. If it is not valid JSON, Kineto's known defects are mended and it is tried again."""
    data = piece.read()
    outcome = _decode_strictly(data, 0)
    if isinstance(outcome, Decoded) or outcome.final:
        return outcome
    from compare_backend.parsers.chrome.repair import repair  # its patterns are slow to compile, and seldom needed

    repaired = repair(data)
    if not repaired.values:
        return outcome
    outcome = _decode_strictly(b"".join(repaired.after), repaired.values)
    if isinstance(outcome, Decoded):
        return outcome
    position = outcome.position and repaired.place_in_file(outcome.position)
    return replace(outcome, position=position, start=outcome.start and repaired.place_in_file(outcome.start))


def _decode_strictly(data: bytes, repairs: int, as_written: bool = False) -> Decoded | DecodeFailure:
    gatherer = Gatherer(as_written)
    ending = _add_rest(gatherer, data, _add_slices(gatherer, data))
    if isinstance(ending, DecodeFailure):
        return ending
    try:
        return Decoded(gatherer.finished(), repairs, ending)
    except InputError as error:
        return DecodeFailure(None, str(error), final=True)
    except (ValueError, RecursionError) as error:
        # Once more with the times as they were written, which are exact and can be quoted.
        return DecodeFailure(None, str(error)) if as_written else _decode_strictly(data, repairs, as_written=True)


def _add_slices(gatherer: Gatherer, data: bytes) -> int:
    """Adds events a slice at a time, up to the last slice or to one that does not parse. Returns where that begins."""
    done = 0
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        while cut := _BETWEEN_EVENTS.search(data, done + _SLICE_BYTES):
            gatherer.add(b"".join([b"[", memoryview(data)[done : cut.start()], b"}]"]))
            done = cut.end()
    return done


def _add_rest(gatherer: Gatherer, data: bytes, start: int) -> bytes | DecodeFailure | None:
    """Adds the events from `start` on. Returns what follows the array of events, if that ends here."""
    array = b"[%b]" % data[start:].rstrip().removesuffix(b",")
    try:
        gatherer.add(array)
        return None
    except msgspec.ValidationError as error:
        return DecodeFailure(None, f"an event is not of the trace format ({error})", start=start)
    except msgspec.DecodeError as error:
        message = str(error)
    except RecursionError:
        return DecodeFailure(None, "the JSON is nested deeper than the limit of about 1,000 levels")
    except ValueError as error:
        return DecodeFailure(None, str(error))
    place = re.search(r" ?\(byte (\d+)\)", message)
    position = int(place[1]) if place else len(array)
    if "trailing characters" in message:
        closing = start + array.rindex(b"]", 0, position - 1) - 1
        return _add_rest(gatherer, data[:closing], start) or data[closing + 1 :]
    return DecodeFailure(min(start + position - 1, len(data)), message[: place.start()] if place else message)
