"""Words for what was noticed while finding the captures in a folder."""

from compare_backend.parsers.folders.notices import (
    CapturesUnused,
    CyclesJoined,
    RanksByName,
    RanksByOrder,
    TensorsOfOneRank,
    UnreadableUnused,
    Unused,
)
from compare_backend.report.words.saying import say

_NAMED = 8
_WHY_UNUSED = {
    Unused.GAVE_WAY: "since another capture there comes first (name one to read it instead)",
    Unused.HOST_ONLY: "for want of device work, as a server's front end has none",
    Unused.MERGED: "as a merge of the traces that are used",
    Unused.NO_RANK: "since neither contents nor name tell a rank",
    Unused.EARLIER: "since the last capture of the same rank is of another run",
    Unused.NOT_SAVED: "from the saved profile only, which stores no allocator snapshot",
    Unused.SNAPSHOT_IN_DOUBT: "since it is not clear which allocator snapshot goes with which trace",
}


def _listed(names: tuple[str, ...]) -> str:
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)


@say.register
def _(notice: CapturesUnused) -> str:
    return f"{notice.folder}: left out, {_WHY_UNUSED[notice.reason]}: {_listed(notice.names)}"


@say.register
def _(notice: UnreadableUnused) -> str:
    alike = f" and {notice.others:,} like it" * (notice.others > 0)
    return f"{notice.folder}: left out {notice.name}{alike}: {notice.problem}"


@say.register
def _(notice: CyclesJoined) -> str:
    count, names = len(notice.names), _listed(notice.names)
    return f"{notice.folder}: {count:,} profiler cycles of one process are all used, as more steps: {names}"


@say.register
def _(notice: RanksByOrder) -> str:
    return (
        f"{notice.folder}: the captures record no rank of their own, so they are numbered in the order of their names"
    )


@say.register
def _(notice: RanksByName) -> str:
    return f"{notice.folder}: every capture records rank {notice.recorded}, so their names tell the ranks"


@say.register
def _(notice: TensorsOfOneRank) -> str:
    return f"{notice.path} is not split by rank, so its tensors count as rank {notice.rank}'s"
