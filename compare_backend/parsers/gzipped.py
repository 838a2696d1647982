"""Opens a file that may be gzipped, going by its content. ISA-L unpacks twice as fast as the standard library."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from isal import igzip, isal_zlib

GZIP_MAGIC = b"\x1f\x8b"
# An endless header overflows ISA-L's buffer. The library's stub gives its own error the wrong type.
GZIP_DAMAGE = (EOFError, OverflowError, igzip.BadGzipFile, cast(type[Exception], isal_zlib.error))


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == GZIP_MAGIC


def unpacking(file: IO[bytes]) -> IO[bytes]:
    """The contents of an open gzip file. Reading them raises one of `GZIP_DAMAGE` if it is cut short or corrupt."""
    return cast(IO[bytes], igzip.GzipFile(fileobj=file))


@contextmanager
def open_unpacked(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        yield unpacking(file) if file.peek(2).startswith(GZIP_MAGIC) else file
