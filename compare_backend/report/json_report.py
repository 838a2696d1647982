"""The JSON report. Keys may be added; none is ever removed or given another meaning within a schema version."""

from __future__ import annotations

from typing import Any

import orjson

from compare_backend.accuracy.training.report import TrainingReport
from compare_backend.beans.figures import MS
from compare_backend.findings.memory.change import MemoryChange
from compare_backend.findings.outcome import Outcome, RunSummary, StepSplit
from compare_backend.report.document.layout import summary_sentence
from compare_backend.report.words import say
from compare_backend.report.words.findings import bridge_name, finding_fields
from compare_backend.report.words.ranks import role_of
from compare_backend.report.words.runs import sheets_not_made
from compare_backend.report.words.verdict import remarks
from compare_backend.statistics.totals import Change
from compare_backend.trees.ledger import EMPTY_LEDGER

SCHEMA_VERSION = 1
_QUALITY = ("kl", "top1_agreement", "base_perplexity", "comparison_perplexity")


def json_report(outcome: Outcome) -> bytes:
    return orjson.dumps(_encodable(report_fields(outcome)), option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def report_fields(outcome: Outcome) -> dict[str, Any]:
    """Return the report as plain values. `docs/usage.md` describes each key."""
    timed, tensors = outcome.timed, outcome.tensors
    judged = timed is not None and timed.is_judged
    phases = timed.measured.phases if timed else {}
    unfit = tensors.unfit, outcome.training and outcome.training.unfit
    fields = {
        "schema_version": SCHEMA_VERSION,
        "verdict": outcome.verdict,
        "summary": summary_sentence(outcome),
        "step": timed and _change(timed.measured.step, judged),
        "device": timed and _change(timed.measured.device, judged),
        "host_speed": timed.host_speed if timed and not outcome.shares else None,
        "bridge": [
            {"name": bridge_name(row), "part": row.part, "diff_ms": row.diff / MS}
            for row in (timed.bridge if timed else ())
        ],
        "phases": [{"name": phase.name.lower(), **_change(change, judged)} for phase, change in phases.items()],
        "peak_memory": _peak_memory(outcome.memory, alone=outcome.shares is not None),
        "base": _side(outcome.runs[0]),
        "comparison": _side(outcome.runs[1]),
        "warnings": list(dict.fromkeys(map(say, (*outcome.warnings, *filter(None, unfit))))),
        "remarks": remarks(outcome),
        "findings": [finding_fields(finding) for finding in outcome.findings],
        "tensors": {"compared": tensors.compared, "failed": tensors.failed, "missing": tensors.missing},
        "training": outcome.training and _training(outcome.training),
        "quality": tensors.quality and {name: getattr(tensors.quality, name) for name in _QUALITY},
        "sheets_not_made": sheets_not_made(outcome),
        "detailed_rank": outcome.detailed_rank,
        "ranks": [
            {"rank": rank.rank, "verdict": rank.verdict, "role": role_of(rank)}
            | {"base_step_ms": _split(rank.splits[0]), "comparison_step_ms": _split(rank.splits[1])}
            for rank in outcome.ranks
        ],
    }
    return _without_comparison(fields) if outcome.shares else fields


def _without_comparison(fields: dict[str, Any]) -> dict[str, Any]:
    """Blank what needs a second run. One run alone was compared with itself, and is reported as the base."""
    for change in filter(None, [fields["step"], fields["device"], *fields["phases"]]):
        change.update(comparison_ms=None, diff_ms=None, noise_ms=None, timing="unknown")
    for rank in fields["ranks"]:
        rank.update(comparison_step_ms=None, verdict="inconclusive")
    return fields | {"comparison": None, "bridge": []}


def _change(change: Change | None, judged: bool) -> dict[str, Any]:
    names = ("base", "comparison", "diff", "noise")
    figures = {f"{name}_ms": change and getattr(change, name) / MS for name in names}
    return {**figures, "timing": change.answer if change and judged else "unknown"}


def _peak_memory(change: MemoryChange | None, alone: bool) -> dict[str, Any]:
    """The value of `peak_memory`. A figure that a run lacks is null, as are the comparison's for one run `alone`."""
    base, comparison = change.sides if change else (None, None)
    comparison = None if alone else comparison
    return {
        "base_bytes": base and base.peak,
        "comparison_bytes": comparison and comparison.peak,
        "base_growth_bytes": base and base.growth,
        "comparison_growth_bytes": comparison and comparison.growth,
        "rows": [
            {"name": row.name, "base_bytes": base and row.sizes[0], "comparison_bytes": comparison and row.sizes[1]}
            for row in (change.rows if change else ())
        ],
    }


def _training(training: TrainingReport) -> dict[str, Any]:
    departure = training.departure
    return {
        "steps": training.steps,
        "departs_at": departure and departure.step,
        "quantity": departure and departure.quantity,
        "block": departure and departure.block,
    }


def _side(run: RunSummary) -> dict[str, Any]:
    ledger, capture = run.ledger or EMPTY_LEDGER, run.capture
    return {
        "path": run.path,
        "device": capture and capture.device,
        "rank": capture and capture.rank,
        "steps": run.steps,
        "warm_up_ms": run.warm_up / MS,
        "profiler_options": capture.options if capture else {},
        "device_events": ledger.events,
        "device_time_us": {
            "total": ledger.total / 1000,
            "by_kind": {kind: time / 1000 for kind, time in ledger.by_kind.items()},
            "by_origin": {origin: time / 1000 for origin, time in ledger.by_origin.items()},
        },
        "queued_before_recording_us": ledger.queued_before_recording / 1000,
        "step_ms": _split(run.split),
        "module_share": run.module_share,
        "layers": run.layers,
    }


def _split(split: StepSplit | None) -> dict[str, float] | None:
    return split and {name: time / MS for name, time in {"total": sum(split), **split._asdict()}.items()}


def _encodable(value: Any) -> Any:
    """Replace what JSON cannot hold, which is the surrogates in a path that is not UTF-8."""
    if isinstance(value, dict):
        return {key: _encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encodable(item) for item in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
