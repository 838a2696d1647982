"""The warnings given while finding the captures in a folder. Names in them are relative to `folder`."""

from enum import Enum

from compare_backend.model.notice import Notice


class Unused(Enum):
    """Why a capture was not used."""

    GAVE_WAY = "gave way"  # to a newer export, a richer format or a capture nearer to the top
    HOST_ONLY = "host only"
    MERGED = "merged"
    NO_RANK = "no rank"
    EARLIER = "earlier"
    NOT_SAVED = "not saved"
    SNAPSHOT_IN_DOUBT = "snapshot in doubt"


class CapturesUnused(Notice, frozen=True):
    folder: str
    names: tuple[str, ...]
    reason: Unused


class UnreadableUnused(Notice, frozen=True):
    """A file that cannot be read was left out, along with `others` like it."""

    folder: str
    name: str
    problem: str
    others: int = 0  # with the same problem


class CyclesJoined(Notice, frozen=True):
    """Several profiler cycles of one process were joined into one recording."""

    folder: str
    names: tuple[str, ...]  # of the first rank that has several


class RanksByOrder(Notice, frozen=True):
    """The captures record no rank, so they are numbered in the order of their names."""

    folder: str


class RanksByName(Notice, frozen=True):
    """All captures record the same rank, so the ranks were taken from their names instead."""

    folder: str
    recorded: int


class TensorsOfOneRank(Notice, frozen=True):
    """A tensor dump is not split by rank, and counts as this rank's."""

    path: str
    rank: int
