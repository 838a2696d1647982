"""Words the subjects and reasons of findings on modules, operators and kernels."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from compare_backend.findings import reasons, subjects
from compare_backend.findings.bridge import BridgeRow, EitherName, IgnoredWork, ProfilerOverhead, RestOfCompute
from compare_backend.findings.finding import Finding, Subject
from compare_backend.findings.subjects import IdlePlace
from compare_backend.report.words.figures import SIDE_NAMES, as_clause, listed, short_name, signed
from compare_backend.report.words.host import place_name
from compare_backend.report.words.saying import say

_HOW = {
    "adds": "adds",
    "drops": "drops",
    "more_calls": "more calls of",
    "fewer_calls": "fewer calls of",
    "other_shapes": "other shapes for",
    "other_kernel": "another kernel for",
    "slower": "slower calls of",
    "faster": "faster calls of",
}
_COST_IS_PLAIN = 0.2  # a cost within this share of the change itself goes without saying


def name_of(subject: Subject) -> str:
    return subject if isinstance(subject, str) else say(subject)


def finding_name(finding: Finding) -> str:
    return place_name(finding.subject) if isinstance(finding.subject, IdlePlace) else name_of(finding.subject)


def reason_of(finding: Finding) -> str:
    """Join a finding's reasons into the text that stands under it."""
    parts = [f"in {finding.serving.name.lower()} steps"] * bool(finding.serving)
    parts += [say(reason) for reason in finding.reasons]
    if finding.hidden:
        parts.append("it is hidden behind compute, and costs the step nothing")
    elif finding.cost is not None and finding.timing not in ("same", "unknown"):
        plain = abs(finding.cost - finding.diff) <= _COST_IS_PLAIN * abs(finding.diff)
        parts += [] if plain else [f"the step's share of it is {signed(finding.cost)}"]
    if finding.inferred:
        parts.append("the module is inferred, not recorded")
    return "; ".join(parts)


def finding_fields(finding: Finding) -> dict[str, Any]:
    """Return a finding's fields as the JSON report and the public `Finding` have them."""
    base, comparison = (time / 1e6 for time in finding.times) if finding.times else (None, None)
    return {
        "kind": finding.kind,
        "name": finding_name(finding),
        "timing": finding.timing,
        "accuracy": finding.accuracy,
        "base_ms": base,
        "comparison_ms": comparison,
        "diff_ms": None if base is None or comparison is None else comparison - base,
        "reason": reason_of(finding),
        "rank": finding.rank,
        "inferred": finding.inferred,
        "phase": finding.phase,
        "source": finding.source,
    }


def bridge_name(row: BridgeRow) -> str:
    if isinstance(row.subject, ProfilerOverhead):
        return name_of(row.subject)
    return {"compute": "{}", "communication": "exposed {}", "idle": "idle: {}"}[row.part].format(name_of(row.subject))


@say.register
def _swap(swap: subjects.Swap) -> str:
    old, new = (
        short_name(names[0], 40) if len(names) == 1 else f"{len(names)} {swap.noun}s" for names in (swap.old, swap.new)
    )
    return f"{old} {'<->' if swap.either_way else '->'} {new}"


@say.register
def _either_name(either: EitherName) -> str:
    return " / ".join(short_name(name_of(name), 40) for name in either.names)


@say.register
def _rest_of_compute(rest: RestOfCompute) -> str:
    return "compute" if rest.is_all else "other compute"


@say.register
def _ignored_work(_: IgnoredWork) -> str:
    return "ignored modules"


@say.register
def _all_copies(_: subjects.AllCopies) -> str:
    return "copying"


@say.register
def _copies_without_operators(_: reasons.CopiesWithoutOperators) -> str:
    return "all copies together, since a capture does not say which operator asked for them"


def _calls(change: reasons.WorkChange) -> str:
    return f"{change.calls[0]:g} to {change.calls[1]:g}" if change.how.endswith("_calls") else ""


def _work(change: reasons.WorkChange, limit: int = 60) -> str:
    return f"{short_name(change.name, limit)} ({', '.join(filter(None, [_calls(change), signed(change.diff)]))})"


@say.register
def _by_operators(reason: reasons.ByOperators) -> str:
    by_how = defaultdict(list)
    for change in reason.changes:
        by_how[_HOW[change.how]].append(_work(change))
    return "; ".join(f"{how} {', '.join(names)}" for how, names in by_how.items())


@say.register
def _itself(reason: reasons.Itself) -> str:
    change = reason.change
    phrases = {"adds": "added: only the comparison runs it", "drops": "removed: only the base runs it"}
    return phrases.get(change.how, _HOW[change.how].rpartition(" ")[0]) + (
        _calls(change) and f" ({_calls(change)} per step)"
    )


@say.register
def _replacements(reason: reasons.Replacements) -> str:
    added, dropped = (listed([_work(change, 40) for change in some]) for some in (reason.added, reason.dropped))
    return f"other {reason.noun}s do the work: adds {added}; drops {dropped}"


@say.register
def _instances(reason: reasons.Instances) -> str:
    some = f" ({say(reason.names)})" if reason.count < reason.of else ""
    return f"{reason.count:,} of {reason.of:,} instances{some}"


@say.register
def _one_sided(reason: reasons.OneSided) -> str:
    return f"{('removed', 'added')[reason.side]}: only the {SIDE_NAMES[reason.side]} has it"


@say.register
def _new_class(reason: reasons.NewClass) -> str:
    return f"now a {reason.name}"


@say.register
def _absorbs(reason: reasons.Absorbs) -> str:
    if reason.gone and reason.new:
        return f"replaces {listed(reason.gone)} with {listed(reason.new)}"
    return f"counts {reason.count} submodule(s) that only one run calls, as after compiling or fusing"


@say.register
def _recomputed(reason: reasons.Recomputed) -> str:
    return f"{'now' if reason.side else 'no longer'} recomputed in the backward pass"


@say.register
def _routed(_: reasons.Routed) -> str:
    return "siblings that are called by routing, such as experts, count as one"


@say.register
def _wrong_tensor(reason: reasons.WrongTensor) -> str:
    return (reason.name and f"{reason.name} fails: ") + as_clause(reason.reason)


@say.register
def _includes_waiting(_: reasons.IncludesWaiting) -> str:
    return "a collective's time includes waiting for other ranks"


@say.register
def _uneven_across_ranks(reason: reasons.UnevenAcrossRanks) -> str:
    return f"most on rank {reason.most_on}, and down to {signed(reason.least)} on the others"
