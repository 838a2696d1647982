"""Makes findings of the changes in the time for which the device waits for the host."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from compare_backend.findings.accuracy_join import AccuracyJoin
from compare_backend.findings.finding import BETTER, WORSE, Finding, Link
from compare_backend.findings.host.changes import HostChanges
from compare_backend.findings.reasons import LaunchingItCosts
from compare_backend.profiles.pairing.pair import ProfilePair

_OUTWEIGHS = 2  # times; beyond this the host's time is the story, and the kernels that it launches are the detail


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


def with_launching_folded(pair: ProfilePair, findings: Sequence[Finding], host: HostChanges) -> list[Finding]:
    """Merge a finding on launching more or fewer kernels into the finding on those kernels.

    They are one change, so the launching becomes one of its reasons. The idle time keeps its row in the bridge.
    """

    def more_kernels(finding: Finding) -> float:
        if finding.sites is None or finding.timing not in (*WORSE, *BETTER):
            return 0
        base, comparison = (pair.site_kernels[side][sites].sum() for side, sites in enumerate(finding.sites))
        return float(comparison - base)

    kept, launching = list(findings), {one.subject for one in host.remainders if one.launches_other_work}
    for idle in (finding for finding in findings if finding.kind == "idle" and finding.subject in launching):
        alike = [one for one in kept if one.serving == idle.serving and one.diff * idle.diff > 0]
        alike = [one for one in alike if more_kernels(one) * idle.diff > 0]
        if _OUTWEIGHS * sum(abs(one.diff) for one in alike) >= abs(idle.diff):
            leading = max(alike, key=lambda one: abs(more_kernels(one)))
            explained = replace(leading, reasons=(*leading.reasons, LaunchingItCosts(idle.diff)))
            kept = [explained if one is leading else one for one in kept if one is not idle]
    return kept
