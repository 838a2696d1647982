"""Words the lines at the foot of a report, which describe the runs and say what was compared."""

from __future__ import annotations

from compare_backend.findings.outcome import Outcome, RunSummary
from compare_backend.report.words.figures import counted

LEDGER_LABELS = {
    "compute": "Compute",
    "communication": "Communication",
    "copy": "Copy",
    "operator": "In operators",
    "graph_replay": "Graph replay",
    "outside_operators": "Outside operators",
    "no_launch_recorded": "No launch recorded",
}


def scope_sentence(outcome: Outcome) -> str:
    times = "Times are per step" if any(run.steps for run in outcome.runs) else "Times are of the whole capture"
    if outcome.shares:
        ranks = f"; {len(outcome.ranks):,} ranks; the details are of rank {outcome.detailed_rank}, which waits least"
        return f"{times if outcome.timed else 'Nothing was timed'}{ranks * bool(outcome.ranks)}."
    compared = outcome.tensors.compared
    parts = [
        times if outcome.timed else "Timing was not compared",
        f"{counted(compared, 'tensor')} compared" if compared else "accuracy was not compared",
    ]
    if outcome.detailed_rank is not None:
        why = ", which regressed most" if outcome.verdict == "regressed" else ""
        parts.append(f"{len(outcome.ranks):,} ranks, and the details are those of rank {outcome.detailed_rank}{why}")
    return "; ".join(parts) + "."


def run_labels(outcome: Outcome) -> tuple[str, ...]:
    return ("Run",) if outcome.shares else ("Base", "Comparison")


def device_of(run: RunSummary) -> str:
    if run.capture is None:
        return "allocator snapshot" if run.peak_memory else "tensors only"
    return run.capture.device + ("" if run.capture.rank is None else f", rank {run.capture.rank}")


def steps_of(run: RunSummary) -> str:
    repeats = counted(run.recordings - 1, "repeat") if run.recordings > 1 else ""
    return ", ".join(filter(None, [counted(run.steps, "step") if run.steps else "", repeats]))


def options_of(run: RunSummary) -> str:
    options = run.capture.options if run.capture else {}
    return ", ".join(name if value is True else str(value) for name, value in options.items() if value)


def sheets_not_made(outcome: Outcome) -> dict[str, str]:
    return {sheet.name: sheet.note for sheet in outcome.sheets if not sheet.columns}
