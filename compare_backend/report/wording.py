"""The phrases that every output shares."""

from __future__ import annotations

from compare_backend.findings.finding import BETTER, WORSE, Finding
from compare_backend.findings.outcome import Outcome, RunSummary
from compare_backend.findings.ranks import name_ranks
from compare_backend.findings.reasons import short_name

RUN_LABELS = ("Base", "Comparison")
LEDGER_LABELS = {
    "compute": "Compute",
    "communication": "Communication",
    "copy": "Copy",
    "operator": "In operators",
    "graph_replay": "Graph replay",
    "outside_operators": "Outside operators",
    "no_launch_recorded": "No launch recorded",
}


def verdict_sentence(outcome: Outcome) -> str:
    clauses = []
    if origins := [finding for finding in outcome.findings if finding.accuracy == "origin"]:
        clauses.append(f"an error begins in {_subject(origins[0])}{_others(origins)}")
    elif outcome.tensors_failed:
        clauses.append(f"{outcome.tensors_failed:,} of {outcome.tensors_compared:,} tensors fail the accuracy check")
    for timings in (WORSE, BETTER):
        if changed := [finding for finding in outcome.findings if finding.timing in timings]:
            largest = max(changed, key=lambda finding: abs(finding.diff_ms or 0))
            clauses.append(f"{_subject(largest)} {_change(largest)}{_others(changed)}")
    if not any(finding.timing in (*WORSE, *BETTER) for finding in outcome.findings) and outcome.timed:
        clauses.append("no timing change exceeds the noise and the floors")
    if outcome.tensors_compared and not outcome.inaccurate:
        count = outcome.tensors_compared
        clauses.append(f"all {count:,} compared tensors pass" if count > 1 else "the tensor passes")
    if outcome.tensors_missing:
        clauses.append(f"the comparison lacks {counted(outcome.tensors_missing, 'tensor')} of the base")
    if unjudged := [rank.rank for rank in outcome.ranks if rank.verdict == "inconclusive"]:
        clauses.append(f"{name_ranks(unjudged)} could not be judged")
    return f"{outcome.verdict.capitalize()}: {'; '.join(clauses) or 'nothing could be compared'}."


def scope_sentence(outcome: Outcome) -> str:
    """What was looked at."""
    parts = [
        "Times are per step" if outcome.timed else "Timing was not compared",
        f"{counted(outcome.tensors_compared, 'tensor')} compared"
        if outcome.tensors_compared
        else "accuracy was not compared",
    ]
    if outcome.detailed_rank is not None:
        why = ", which regressed most" if outcome.verdict == "regressed" else ""
        parts.append(f"{len(outcome.ranks):,} ranks, and the details are those of rank {outcome.detailed_rank}{why}")
    return "; ".join(parts) + "."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def device_of(run: RunSummary) -> str:
    return (run.device or "tensors only") + ("" if run.rank is None else f", rank {run.rank}")


def options_of(run: RunSummary) -> str:
    return ", ".join(name if value is True else str(value) for name, value in run.options.items() if value)


def sheets_not_made(outcome: Outcome) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in outcome.sheets_not_made.items():
        by_reason.setdefault(reason, []).append(name)
    return [f"no {' or '.join(names)} sheet: {reason}" for reason, names in by_reason.items()]


def _subject(finding: Finding) -> str:
    name = short_name(finding.name)
    if finding.kind == "module_class":
        name = f"class {name}"
    elif finding.kind == "idle":
        name = f"the idle time {'' if name.startswith('before ') else 'in '}{name}"
    elif " -> " in name:
        name = f"the swap of {name.replace(' -> ', ' for ')}"
    return name + ("" if finding.rank is None else f" on {name_ranks([finding.rank])}")


def _change(finding: Finding) -> str:
    size = abs(finding.diff_ms or 0)
    amount = f"{size:,.2f} ms" if size >= 0.1 else f"{size:.2g} ms"
    if finding.timing in ("added", "removed"):
        return f"was {finding.timing} ({amount})"
    return f"is {amount} " + (
        {"slower": "longer", "faster": "shorter"}[finding.timing] if finding.kind == "idle" else finding.timing
    )


def _others(findings: list[Finding]) -> str:
    return f" (and {len(findings) - 1} more)" if len(findings) > 1 else ""
