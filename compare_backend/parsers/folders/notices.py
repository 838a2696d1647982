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
    folder: str
    name: str
    problem: str
    others: int = 0  # with the same problem


class CyclesJoined(Notice, frozen=True):
    folder: str
    names: tuple[str, ...]  # of the first rank that has several


class RanksByOrder(Notice, frozen=True):
    folder: str


class RanksByName(Notice, frozen=True):
    folder: str
    recorded: int


class TensorsOfOneRank(Notice, frozen=True):
    path: str
    rank: int
