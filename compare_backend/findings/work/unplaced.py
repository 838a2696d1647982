"""Makes one finding of the kernels of a compiled or replayed run that could not be placed in any module.

New work of that kind is often many small kernels, none of which would be a finding alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from compare_backend.findings.explain.explanation import explain
from compare_backend.findings.explain.module_names import name_modules
from compare_backend.findings.finding import Finding, Link
from compare_backend.findings.reasons import Beside
from compare_backend.findings.subjects import UnplacedWork
from compare_backend.findings.work.levels import Level, Levels
from compare_backend.model.sides import SIDES, both
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.trees.modules import NO_MODULE_NAME


def unplaced_findings(pair: ProfilePair, levels: Levels, found: Sequence[Finding]) -> Iterator[Finding]:
    """Yield a finding if the unplaced kernels that no other finding covers changed as a whole."""
    if levels.finest != Level.MODULE or pair[0].layers or not any(len(profile.claims) for profile in pair):
        return
    rest = both(lambda side: levels.of_site[side] == Level.KERNEL)
    for sites in filter(None, (finding.sites for finding in found)):
        for side in SIDES:
            rest[side][sites[side]] = False
    change = pair.changes(both(lambda side: np.where(rest[side], 0, -1)), 1)
    side = int(change.diff[0] > 0)
    claims = pair[side].claims.take(rest[side][pair[side].claims.site])
    if change.matters[0] and len(claims):
        near = np.bincount(pair.module_pairs.rows[side][claims.module], pair.site_time[side][claims.site])
        rows = np.argsort(-near, kind="stable")[: np.count_nonzero(near)]
        sites = both(lambda side: np.flatnonzero(rest[side]))
        reasons = Beside(name_modules(pair.module_pairs, rows.tolist())), *explain(pair, sites)
        finding = Finding(
            "kernel",
            UnplacedWork(),
            change.answer(),
            reasons,
            change.times(),
            link=Link("outside_modules", NO_MODULE_NAME),
        )
        yield finding.of_sites(pair, sites)
