"""A typical step of each run in one trace, in the Chrome JSON format that Perfetto opens."""

from __future__ import annotations

import gzip
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import orjson

from compare_backend.findings.outcome import Outcome
from compare_backend.model.columns import find, members
from compare_backend.model.errors import InputError
from compare_backend.model.text import printable
from compare_backend.parsers.stand_ins import MERGED_TIMELINE_KEY
from compare_backend.report.document.parts import Document, FindingLine
from compare_backend.report.views.flame import flame_of
from compare_backend.report.views.slices import Lane, Slices, nested
from compare_backend.report.views.typical_step import TypicalStep, typical_steps_of
from compare_backend.report.words.figures import short_name

PerfettoEvent = dict[str, Any]


def perfetto_trace(document: Document, outcome: Outcome, redact: Callable[[str], str], compress: bool) -> bytes:
    """Return the file that `--timeline` writes, in which each run is a process that starts at zero.

    `document` is already redacted, and `redact` does the same for the names of slices.
    """
    evidence = outcome.evidence
    if evidence is None or not any(evidence.trees):
        raise InputError("--timeline needs a trace; a saved profile, a snapshot and tensors hold no timeline")
    flame = flame_of(evidence, judged=False)
    events, threads, flows = list[PerfettoEvent](), count(100), count(1)
    for pid, step in enumerate(typical_steps_of(evidence, flame, range(len(document.runs))), 1):
        if step is not None:
            events += _named(pid, None, f"{document.runs[pid - 1].label}: {step.title}")
            events += _step_events(step, pid, document.findings, threads, flows)
    shown = {name: redact(printable(name)) for name in {event["name"] for event in events}}
    for event in events:
        event["name"] = shown[event["name"]]
    text = orjson.dumps({MERGED_TIMELINE_KEY: printable(document.headline), "traceEvents": events})
    return gzip.compress(text, 6, mtime=0) if compress else text


def _step_events(
    step: TypicalStep, pid: int, findings: Sequence[FindingLine], threads: Iterator[int], flows: Iterator[int]
) -> Iterator[PerfettoEvent]:
    """Yield one run's tracks: the findings, then each lane. `threads` and `flows` hand out unused ids."""
    lanes = step.lanes(every_call=True)
    if len(marked := _findings_track(step, lanes, findings)):
        yield from _named(pid, tid := next(threads), "Findings")
        for event, number in zip(_slice_events(pid, tid, "finding", marked), marked.source.tolist(), strict=True):
            yield {**event, "args": {"reason": printable(findings[number].reason)}}
    launchers: list[tuple[int, Slices]] = []
    for lane in lanes:
        # Perfetto nests slices by their times, and drops one that overlaps another without lying in it.
        for row, rows in members(lane.slices.row * (lane.kind == "stream")):
            slices = lane.slices.take(rows)
            yield from _named(pid, tid := next(threads), lane.title + " (overlapping)" * (row > 0))
            yield from _slice_events(pid, tid, lane.kind, slices)
            if lane.kind == "host":
                launchers.append((tid, slices.take((slices.source >= 0) & (slices.end > slices.start))))
            elif lane.kind == "stream":
                yield from _launch_flows(step, pid, launchers, tid, slices.take(slices.end > slices.start), flows)


def _findings_track(step: TypicalStep, lanes: Sequence[Lane], findings: Sequence[FindingLine]) -> Slices:
    """Return slices that mark where each finding's kernels run or its gaps lie. `source` is the finding's number."""
    gaps, parts = Slices.concat([lane.slices for lane in lanes if lane.kind == "idle"]), []
    for number, line in enumerate(findings):
        if finding := step.evidence.own(line.finding):
            own = gaps.take(np.isin(gaps.node, step.flame.nodes_of(finding)))
            own = step.spans_of(finding.sites[step.side]) if finding.sites else own
            name = f"{short_name(line.name, 120)}: {', '.join(filter(None, [line.change, line.accuracy]))}"
            parts.append(Slices.of(len(own), start=own.start, end=own.end, name=name, source=number))
    return nested(Slices.concat(parts))


def _named(pid: int, tid: int | None, name: str) -> Iterator[PerfettoEvent]:
    """Yield the events that name a process, or one of its threads, and sort it by its number."""
    what, number = ("process", pid) if tid is None else ("thread", tid)
    place = {"ph": "M", "pid": pid} | ({} if tid is None else {"tid": tid})
    yield {**place, "name": f"{what}_name", "args": {"name": printable(name)}}
    yield {**place, "name": f"{what}_sort_index", "args": {"sort_index": number}}


def _slice_events(pid: int, tid: int, category: str, slices: Slices) -> Iterator[PerfettoEvent]:
    for start, end, name in zip(slices.start.tolist(), slices.end.tolist(), slices.name, strict=True):
        yield {
            "ph": "X",
            "pid": pid,
            "tid": tid,
            "cat": category,
            "name": name,
            "ts": start / 1e3,
            "dur": (end - start) / 1e3,
        }


def _launch_flows(
    step: TypicalStep, pid: int, launchers: Sequence[tuple[int, Slices]], tid: int, work: Slices, flows: Iterator[int]
) -> Iterator[PerfettoEvent]:
    """Yield an arrow from each launch on the host to its kernel on the thread `tid`."""
    for host_tid, calls in launchers:
        call = find(calls.source, step.tree.trace.work.launch[work.source])
        for launched, begun in zip(calls.start[call[call >= 0]].tolist(), work.start[call >= 0].tolist(), strict=True):
            if launched <= begun:
                flow = {"pid": pid, "cat": "launch", "name": "launch", "id": next(flows)}
                yield {**flow, "ph": "s", "tid": host_tid, "ts": launched / 1e3}
                yield {**flow, "ph": "f", "tid": tid, "ts": begun / 1e3, "bp": "e"}
