"""Builds the `Document` from an outcome: chooses its title, and gathers its sentences, tables and findings."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from compare_backend.findings.finding import Finding
from compare_backend.findings.gates import Gate
from compare_backend.findings.outcome import Outcome
from compare_backend.findings.ranks.waiting import WaitsFor
from compare_backend.findings.verdict import Verdict
from compare_backend.model.sheet import Tone
from compare_backend.report.document.memory import memory_tables
from compare_backend.report.document.one_run import one_run_sentence, one_run_tables
from compare_backend.report.document.parts import Document, FindingLine, GateLine, GateState, RunLine, Table
from compare_backend.report.document.totals import totals_table
from compare_backend.report.document.warnings import said_once
from compare_backend.report.sheets.timing_vs_accuracy import ACCURACY_TONES, TIMING_TONES
from compare_backend.report.words import say
from compare_backend.report.words.figures import name_ranks
from compare_backend.report.words.findings import finding_fields
from compare_backend.report.words.memory import memory_clauses
from compare_backend.report.words.ranks import role_of
from compare_backend.report.words.runs import (
    device_of,
    options_of,
    run_labels,
    scope_sentence,
    sheets_not_made,
    steps_of,
)
from compare_backend.report.words.verdict import gate_sentence, remarks, verdict_sentence

_ACCURACY = {"origin": "error origin", "inherited": "error inherited", "ok": "accurate"}
_SINGULAR_ENDING = re.compile(r"(?:(?<=\bwait)|(?<=\bcause)|(?<=\barrive))s\b")


def document_of(outcome: Outcome, gates: Sequence[Gate] = ()) -> Document:
    verdict, _, sentence = summary_sentence(outcome).partition(": ")
    title, colour = (verdict, None) if outcome.shares else _heading(outcome.verdict, gates)
    if outcome.verdict != "regressed" and any(gate.kind == "memory" and gate.failed for gate in gates):
        sentence = _led_by("; ".join(memory_clauses(outcome)), sentence)
    is_judged = outcome.timed is None or outcome.timed.is_judged
    return Document(
        title=title,
        colour=colour,
        sentence=sentence,
        remarks=remarks(outcome),
        gates=[GateLine(_state(gate), gate_sentence(gate)) for gate in gates],
        totals=None if outcome.shares else totals_table(outcome),
        findings=[_finding_line(finding, is_judged) for finding in outcome.findings],
        tables=[table for table in _tables(outcome, gates) if table.rows],
        ranks=_rank_lines(outcome),
        warnings=said_once(map(say, outcome.warnings), sentence),
        runs=[
            RunLine(label, run.path, ", ".join(filter(None, [device_of(run), steps_of(run)])), options_of(run))
            for label, run in zip(run_labels(outcome), outcome.runs, strict=False)
        ],
        scope=scope_sentence(outcome),
        sheets_not_made=_by_reason(sheets_not_made(outcome)),
    )


def summary_sentence(outcome: Outcome) -> str:
    """The headline, which begins with the verdict or with "One run", and a colon."""
    return one_run_sentence(outcome) if outcome.shares else verdict_sentence(outcome)


def _led_by(clause: str, sentence: str) -> str:
    """Move a clause of the sentence to its front."""
    before, found, after = sentence.partition(f"; {clause}")
    return f"{clause}; {before}{after}" if clause and found else sentence


def _tables(outcome: Outcome, gates: Sequence[Gate]) -> Iterator[Table]:
    if outcome.shares:
        yield from one_run_tables(outcome)
    yield from memory_tables(outcome, gates)


def _state(gate: Gate) -> GateState:
    return "failed" if gate.failed else "undecided" if gate.unfit else "passed"


def _heading(verdict: Verdict, gates: Sequence[Gate]) -> tuple[str, Verdict]:
    """Choose the title and its colour. They are the verdict's, unless a gate did worse than the verdict."""
    failed, undecided = (
        ", ".join(gate.given for gate in gates if _state(gate) == state) for state in ("failed", "undecided")
    )
    if failed and verdict != "regressed":
        return f"Failed the gate {failed}", "regressed"
    if undecided and verdict in ("improved", "unchanged"):
        return f"Cannot judge the gate {undecided}", "inconclusive"
    return verdict.capitalize(), verdict


def _finding_line(finding: Finding, is_judged: bool) -> FindingLine:
    """Put a finding into words. It gets no colour if timing could not be judged, or if it costs the step nothing."""
    fields = finding_fields(finding)
    timing = "not confirmed" if finding.timing == "unknown" else finding.timing
    return FindingLine(
        name=fields["name"],
        kind=finding.kind.replace("_", " "),
        where=", ".join(filter(None, ["" if finding.rank is None else f"rank {finding.rank}", fields.get("source")])),
        timing=timing if finding.times else "",
        timing_tone=TIMING_TONES.get(finding.timing, Tone.NEUTRAL)
        if is_judged and not finding.hidden
        else Tone.NEUTRAL,
        milliseconds=(fields["base_ms"], fields["comparison_ms"]) if finding.times else None,
        accuracy=_ACCURACY.get(finding.accuracy, ""),
        accuracy_tone=ACCURACY_TONES.get(finding.accuracy, Tone.NEUTRAL),
        reason=fields["reason"],
        finding=finding,
    )


def _rank_lines(outcome: Outcome) -> list[str]:
    """Say what part each rank of a job plays. Ranks with the same part share a line, and those that wait come last."""
    by_role: dict[str, list[int]] = {}
    with_roles = (rank for rank in outcome.ranks if rank.roles)
    for rank in sorted(with_roles, key=lambda rank: isinstance(rank.roles[0], WaitsFor)):
        by_role.setdefault(role_of(rank), []).append(rank.rank)
    return [
        f"{name_ranks(ranks)}: {_SINGULAR_ENDING.sub('', role) if len(ranks) > 1 else role}"
        for role, ranks in by_role.items()
    ]


def _by_reason(reasons: dict[str, str]) -> list[tuple[str, str]]:
    """Group the sheets that were not made by their reason, as pairs of joined names and that reason."""
    sheets: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        sheets.setdefault(reason, []).append(name)
    return [(", ".join(names), reason) for reason, names in sheets.items()]
