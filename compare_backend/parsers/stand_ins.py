"""Recognises files that people pass in place of a capture, and says what to do with each.

Such a "stand-in" is an archive, a Git LFS pointer, an unexported Nsight report or the output of --timeline.
"""

import re
from pathlib import Path

from compare_backend.parsers.sqlite_file import first_bytes

MERGED_TIMELINE_KEY = "msprof-compare timeline"  # the first key of what --timeline writes
_PACKED = re.compile(r"\.(zip|tar(\.gz|\.bz2|\.xz|\.zst)?|tgz|bz2|xz|zst|7z|rar)$", re.IGNORECASE)
_REPORT = re.compile(r"\.(nsys-rep|qdrep)(\.gz)?$", re.IGNORECASE)
_COULD_BE_CAPTURE = re.compile(r"(\.json|\.gz|\.db|\.sqlite3?|(kernel_details|op_summary.*)\.csv)$", re.IGNORECASE)
_POINTER = re.compile(rb"(\xef\xbb\xbf)?version https://git-lfs\.")
_ARCHIVES = {
    "a zip archive": rb"PK\x03\x04",
    "a tar archive": rb".{257}ustar",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "compressed with bzip2": rb"BZh\d1AY",
    "compressed with xz": rb"\xfd7zXZ",
    "compressed with zstd": rb"\x28\xb5\x2f\xfd",
}


def may_stand_in(path: Path) -> bool:
    """Whether a file in a folder is named like a stand-in. Content is not enough, since a checkpoint is a zip too."""
    is_checkpoint = path.name.endswith((".pth.tar", ".pt.tar", ".ckpt.tar"))
    return not is_checkpoint and any(pattern.search(path.name) for pattern in (_PACKED, _REPORT, _COULD_BE_CAPTURE))


def made_from(path: Path) -> str:
    """Return the name that the file's contents would have once unpacked or exported, without their suffix."""
    return _REPORT.sub("", _PACKED.sub("", path.name))


def is_nsight_report(path: Path) -> bool:
    return bool(_REPORT.search(path.name)) or first_bytes(path, 32).startswith(b"NVIDIA Tegra Profiler Report")


def is_merged_timeline(path: Path) -> bool:
    return first_bytes(path, 64).startswith(f'{{"{MERGED_TIMELINE_KEY}"'.encode())


def stand_in(path: Path) -> str:
    """Say what the stand-in is and what to do, in words that follow "the file". Return "" for any other file."""
    head = first_bytes(path, 262)
    if _POINTER.match(head):
        return "is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`"
    if is_merged_timeline(path):
        return "was written by --timeline, for Perfetto, and holds two runs; name the runs themselves"
    if is_nsight_report(path):
        return (
            f"is an Nsight Systems report; export it with `nsys export --type sqlite {path.name}` and name the .sqlite"
        )
    kind = next((kind for kind, magic in _ARCHIVES.items() if re.match(magic, head, re.DOTALL)), "")
    return kind and f"is {kind}; unpack it and name what it holds"
