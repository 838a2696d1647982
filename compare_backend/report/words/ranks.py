"""Words for a job's ranks."""

from __future__ import annotations

from collections.abc import Callable
from math import isnan

from compare_backend.findings.fitness import notices
from compare_backend.findings.outcome import RankSummary
from compare_backend.findings.ranks import waiting
from compare_backend.findings.ranks.late_ranks import MovingStraggler, StragglingIn
from compare_backend.findings.ranks.stragglers import Occupation, Straggling
from compare_backend.findings.work.collectives import WaitingAndTransfer
from compare_backend.profiles.profile import IdleCause
from compare_backend.report.words.figures import SIDE_NAMES, amount, name_ranks
from compare_backend.report.words.host import IDLE_CAUSES, caller_name
from compare_backend.report.words.saying import say

_WORTH_STATING = 0.01  # of a collective's time
_ROLES = {
    "origin": "error origin",
    "cause": "causes the delay",
    "late": "arrives later, which a drift of its host could explain",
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


@say.register
def _waiting_and_transfer(reason: WaitingAndTransfer) -> str:
    base, comparison = reason.splits

    def went(what: str, figures: tuple[float, float], shown: Callable[[float], str], unit: str) -> list[str]:
        texts = dict.fromkeys(map(shown, figures))
        return [] if any(map(isnan, figures)) else [f"{what}{' to '.join(texts)} {unit}"]

    times = [
        *went("waiting for other ranks ", (base.wait, comparison.wait), amount, "ms"),
        *went("transfer ", (base.transfer, comparison.transfer), amount, "ms"),
    ]
    messages = [
        *went("", (base.size / 1e6, comparison.size / 1e6), _three_digits, "MB a call"),
        *went("", (base.bandwidth, comparison.bandwidth), _three_digits, "GB/s"),
    ]
    if times and any(one.rest > _WORTH_STATING * (one.wait + one.transfer) for one in reason.splits):
        times += went("unattributed ", (base.rest, comparison.rest), amount, "ms")
    split = ", ".join(times) or "its time includes waiting for other ranks"
    return split + (f" ({', '.join(messages)})" if messages else "")


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def straggler_clause(straggling: Straggling) -> str:
    """`rank 2 holds up the others by 8.94 ms a step, with read_shard (data.py:88)`"""
    late = straggling.ranks
    who = f"{name_ranks(late)} hold{'s' * (len(late) == 1)}" if late else "a rank that changes from step to step holds"
    when = "" if straggling.steps == straggling.of else f" on average (in {straggling.steps} of {straggling.of} steps)"
    what = f", with {_occupied_with(straggling.occupation)}" if straggling.occupation else ""
    return f"{who} up the others by {amount(straggling.delay)} ms a step{when}{what}"


def _occupied_with(occupation: Occupation) -> str:
    cause, name = occupation.cause, caller_name(occupation.name)
    if cause == "between_steps":
        return "time between its steps"
    if cause == "compute":
        return "longer compute" + (name and f" in {name}")
    if cause in (IdleCause.PYTHON, IdleCause.UNRECORDED):
        return name or "time on the host"
    return IDLE_CAUSES[cause] + (name and f" in {name}")


@say.register
def _moving_straggler(straggler: MovingStraggler) -> str:
    what = _occupied_with(straggler.occupation) if straggler.occupation else "a delay"
    return f"{what} on one rank or another"


@say.register
def _straggling_in(reason: StragglingIn) -> str:
    when = f"in {reason.straggling.steps} of the {SIDE_NAMES[reason.side]}'s {reason.straggling.of} steps"
    return f"{when} one rank is late, not always the same, and the others wait for it in their collectives"
