"""Reads a tensor's bytes from a file or an archive's member, a block at a time."""

from __future__ import annotations

import math
import pickle
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from compare_backend.accuracy.tensors import BLOCK, Tensor, array_blocks
from compare_backend.model.errors import InputError

MAX_DECOMPRESSED_BYTES = 64 << 30  # of one member of an archive
MAX_REORDERED_BYTES = 8 << 30  # of one tensor that is not stored in row-major order, and so must be held in memory
_READ = 32 * BLOCK
_MOST_AXES = 32  # numpy 1's own limit

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, EOFError, OverflowError, SyntaxError, RuntimeError),
    *(MemoryError, zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, tokenize.TokenError),
)


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turns whatever a damaged file raises into one line that names the file."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except _DAMAGE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{path}: not a readable {kind}: {cause}") from error


def open_archive(path: Path | IO[bytes]) -> zipfile.ZipFile:
    """Open a zip archive, and refuse it if a member would unpack to more than the limit."""
    if not zipfile.is_zipfile(path):
        raise ValueError("it is cut short, or no zip archive")
    archive = zipfile.ZipFile(path)
    for member in archive.infolist():
        if member.file_size > MAX_DECOMPRESSED_BYTES:
            archive.close()
            raise ValueError(f"{member.filename} unpacks to more than the limit of {MAX_DECOMPRESSED_BYTES >> 30} GiB")
    return archive


def stored_tensor(
    path: Path,
    opener: Opener,
    start: int,
    dtype: np.dtype,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None = None,
) -> Tensor:
    """The tensor whose first element is `start` bytes into a stream. Strides count elements; None means row-major."""
    size = math.prod(shape)

    def take(stream: IO[bytes], count: int) -> np.ndarray:
        data = stream.read(count * dtype.itemsize)
        if len(data) < count * dtype.itemsize:
            raise ValueError("it is cut short")
        return np.frombuffer(data, dtype)

    def read() -> Iterator[np.ndarray]:
        with reading(path, "tensor file"), opener() as stream:
            stream.seek(start)
            if strides is None or not size or _is_row_major(shape, strides):
                for done in range(0, size, _READ):
                    yield from array_blocks(take(stream, min(_READ, size - done)))
                return
            span = span_of(shape, strides)
            if span * dtype.itemsize > MAX_REORDERED_BYTES:
                raise ValueError(f"a tensor that is not row-major is limited to {MAX_REORDERED_BYTES >> 30} GiB")
            byte_strides = tuple(stride * dtype.itemsize for stride in strides)
            yield from array_blocks(np.ndarray(shape, dtype, take(stream, span).view(np.uint8), strides=byte_strides))

    numbers = (start, *shape, *(strides or ()))
    if len(shape) > _MOST_AXES or not all(isinstance(number, int) and 0 <= number < 1 << 63 for number in numbers):
        raise ValueError("a tensor has an impossible shape, stride or offset")
    return Tensor(dtype.name, shape, read)


def span_of(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """How many stored elements lie from a tensor's first to its last."""
    return 1 + sum(max(0, length - 1) * stride for length, stride in zip(shape, strides, strict=True))


def _is_row_major(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    axes = enumerate(zip(shape, strides, strict=True))
    return all(length == 1 or stride == math.prod(shape[axis + 1 :]) for axis, (length, stride) in axes)
