"""Words for a job's ranks."""

from __future__ import annotations

from compare_backend.findings import notices, waiting
from compare_backend.findings.outcome import RankSummary
from compare_backend.report.words.figures import SIDE_NAMES, name_ranks
from compare_backend.report.words.saying import say

_ROLES = {
    "origin": "error origin",
    "cause": "causes the delay",
    "slower": "slower",
    "slower_like_all": "slower, like every rank",
    "unreadable": "unreadable",
    "not_timed": "timing not compared",
    "not_checked": "accuracy not compared",
}


def role_of(rank: RankSummary) -> str:
    return "; ".join(map(say, rank.roles))


@say.register
def _role(role: waiting.RankRole) -> str:
    return _ROLES[role.role]


@say.register
def _waits_for(waits: waiting.WaitsFor) -> str:
    return f"waits for {name_ranks(waits.ranks)}"


@say.register
def _missing_from(missing: waiting.MissingFrom) -> str:
    return f"missing from the {SIDE_NAMES[missing.side]}"


@say.register
def _of_ranks(of: notices.OfRanks) -> str:
    return f"rank {of.ranks[0]}: {say(of.notice)}" + (f" (likewise {name_ranks(of.ranks[1:])})" if of.ranks[1:] else "")


@say.register
def _unreadable(unreadable: notices.RankUnreadable) -> str:
    return f"could not be read, which fails --fail_on: {unreadable.cause}"


@say.register
def _missing(missing: notices.RanksMissing) -> str:
    lacks = f"the {SIDE_NAMES[missing.side]} is missing {name_ranks(missing.ranks)}"
    return f"{lacks}; a rank that is not compared fails --fail_on"


@say.register
def _counts_differ(differ: notices.RankCountsDiffer) -> str:
    return f"the world sizes may differ: the base has {differ.counts[0]} rank(s) and the comparison {differ.counts[1]}"


@say.register
def _some_captured(some: notices.SomeRanksCaptured) -> str:
    return f"only {some.captured:,} of the job's {some.world_size:,} ranks were captured; a delay may begin on another"
