"""A saved profile: a zip of JSON documents, which are an index and then one for each recording."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen

if TYPE_CHECKING:  # inputs are checked here before decoding starts, which must not wait for later stages to load
    from compare_backend.profiles.profile import Profile

FORMAT_VERSION = 2
_INDEX = "msprof-compare-profile.json"
_NAME_OFFSET = 30  # of the first member's name in a zip
_LARGEST_RANK_MIB = 512  # unpacked; reading JSON takes several times its size in memory


class Recorded(Frozen):
    """The profiles of one rank of one run: the run itself, its repeats, and the module source if one was given."""

    profiles: list[Profile]  # the run, then its repeats
    module_source: Profile | None = None  # an eager step, whose modules the others can borrow


class _Version(msgspec.Struct):
    format_version: int


class _Rank(msgspec.Struct):
    recordings: list[str]
    donor: str | None  # the module source, under its stored name

    @property
    def members(self) -> list[str]:
        return [*self.recordings, *filter(None, [self.donor])]


class _Index(_Version):
    ranks: dict[int, _Rank]


def is_saved_profile(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".profile" or file.read(_NAME_OFFSET + len(_INDEX))[_NAME_OFFSET:] == _INDEX.encode()


def profile_bytes(ranks: Mapping[int, Recorded]) -> bytes:
    from compare_backend.pipeline.saved.recording import recording_json

    documents: dict[str, Profile] = {}
    index = _Index(FORMAT_VERSION, {})
    for rank, recorded in sorted(ranks.items()):
        own = {f"rank{rank}/recording{number}.json": profile for number, profile in enumerate(recorded.profiles)}
        donor = {f"rank{rank}/donor.json": recorded.module_source} if recorded.module_source else {}
        index.ranks[rank] = _Rank(list(own), next(iter(donor), None))
        documents |= own | donor
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:

        def add(name: str, content: bytes) -> None:
            member = zipfile.ZipInfo(name)  # which has a fixed date
            member.create_system = 3
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)

        add(_INDEX, msgspec.json.encode(index))
        for name, profile in documents.items():
            add(name, recording_json(profile))
        for entry in index.ranks.values():  # what could not be read again is not written
            _check_size(Path("--save"), archive, entry.members)
    return output.getvalue()


def saved_ranks(path: Path) -> list[int]:
    with _opened(path) as (_, index):
        return sorted(index.ranks)


def load_rank(path: Path, rank: int) -> Recorded:
    from compare_backend.pipeline.saved.recording import profile_in

    with _opened(path) as (archive, index):

        def load(name: str) -> Profile:
            return profile_in(_read(archive, name), index.format_version, path)

        entry = index.ranks[rank]
        return Recorded(list(map(load, entry.recordings)), load(entry.donor) if entry.donor else None)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[zipfile.ZipFile, _Index]]:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, archive, [_INDEX])
            text = _read(archive, _INDEX)
            if (version := msgspec.json.decode(text, type=_Version).format_version) > FORMAT_VERSION:
                known = f"this release reads up to {FORMAT_VERSION}; upgrade msprof-compare"
                raise InputError(f"{path}: the profile is of the newer format {version}, and {known}")
            index = msgspec.json.decode(text, type=_Index)
            if not index.ranks or not all(rank.recordings for rank in index.ranks.values()):
                raise ValueError("it lists no recording")
            for rank in index.ranks.values():
                _check_size(path, archive, rank.members)
            yield archive, index
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        TypeError,
        AttributeError,
        ValueError,
        OverflowError,
        RuntimeError,
        OSError,
        msgspec.DecodeError,
    ) as error:
        with path.open("rb") as file:
            pointer = file.read(64).startswith(b"version https://git-lfs")
        cause = (
            "a Git LFS pointer; fetch it with git lfs pull" if pointer else f"damaged, or no saved profile ({error})"
        )
        raise InputError(f"{path}: the file is {cause}") from error


def _check_size(path: Path, archive: zipfile.ZipFile, names: list[str]) -> None:
    """Refuse members that would unpack beyond the limit. The sizes come from the zip's directory."""
    if (size := sum(archive.getinfo(name).file_size for name in names) >> 20) >= _LARGEST_RANK_MIB:
        raise InputError(
            f"{path}: a rank of the profile would unpack to {size:,} MiB; the limit is {_LARGEST_RANK_MIB}"
        )


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    """Unpack one member, but never beyond the size that the zip's directory gives for it."""
    with archive.open(name) as member:  # a size stops the unpacking there, even if the directory lied
        return member.read(archive.getinfo(name).file_size + 1)
