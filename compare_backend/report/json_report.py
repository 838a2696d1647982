"""The JSON report. Keys may be added; none is ever removed or given another meaning within a schema version."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import orjson

from compare_backend.findings.outcome import Outcome, RunSummary
from compare_backend.findings.step_times import StepSplit
from compare_backend.report.wording import verdict_sentence
from compare_backend.trees.ledger import EMPTY_LEDGER

SCHEMA_VERSION = 1


def json_report(outcome: Outcome) -> bytes:
    report = {
        "schema_version": SCHEMA_VERSION,
        "verdict": outcome.verdict,
        "summary": verdict_sentence(outcome),
        "base": _side(outcome.runs[0]),
        "comparison": _side(outcome.runs[1]),
        "warnings": outcome.warnings,
        "findings": [finding.as_dict() for finding in outcome.findings],
        "tensors": {
            "compared": outcome.tensors_compared,
            "failed": outcome.tensors_failed,
            "missing": outcome.tensors_missing,
        },
        "sheets_not_made": outcome.sheets_not_made,
        "detailed_rank": outcome.detailed_rank,
        "ranks": [
            {"rank": rank.rank, "verdict": rank.verdict, "role": rank.role}
            | {"base_step_ms": _split(rank.splits[0]), "comparison_step_ms": _split(rank.splits[1])}
            for rank in outcome.ranks
        ],
    }
    return orjson.dumps(_encodable(report), option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def _side(run: RunSummary) -> dict[str, Any]:
    ledger = run.ledger or EMPTY_LEDGER
    return {
        "path": run.path,
        "device": run.device,
        "rank": run.rank,
        "steps": run.steps,
        "profiler_options": run.options,
        "device_events": ledger.events,
        "device_time_us": {
            "total": ledger.total / 1000,
            "by_kind": {kind: time / 1000 for kind, time in ledger.by_kind.items()},
            "by_origin": {origin: time / 1000 for origin, time in ledger.by_origin.items()},
        },
        "queued_before_recording_us": ledger.queued_before_recording / 1000,
        "step_ms": _split(run.split),
    }


def _split(split: StepSplit | None) -> dict[str, float] | None:
    return {"total": split.total, **asdict(split)} if split else None


def _encodable(value: Any) -> Any:
    """A path that is not UTF-8 holds surrogates, which JSON cannot."""
    if isinstance(value, dict):
        return {key: _encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encodable(item) for item in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
