"""Findings on the time in which the device waits for the host."""

from __future__ import annotations

from collections.abc import Iterator

from compare_backend.findings.accuracy_join import AccuracyJoin
from compare_backend.findings.finding import Finding, Link
from compare_backend.findings.host.changes import HostChanges


def host_findings(host: HostChanges, accuracy: AccuracyJoin) -> Iterator[Finding]:
    for remainder in host.remainders:
        verdict, place = accuracy.verdict([remainder.module]), remainder.subject.place
        yield Finding(
            "idle",
            remainder.subject,
            remainder.answer,
            (remainder.reason,),
            remainder.times,
            cost=remainder.cost,
            accuracy="unknown" if verdict == "origin" else verdict,  # the module's own finding reports an origin
            link=Link("modules", place) if remainder.module >= 0 else Link("idle", remainder.subject),
            source=remainder.source,
        )
