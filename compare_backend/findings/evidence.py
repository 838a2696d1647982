"""Keeps the profiles and trees behind an outcome, for the outputs that draw them, such as the page and the timeline."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compare_backend.findings.accuracy_join import AccuracyJoin
from compare_backend.findings.bridge import BridgeRow
from compare_backend.findings.finding import Finding
from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import Both
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.trees.tree import Tree


class Evidence(Frozen):
    """The data behind an outcome. In a job, it is that of the rank which the report shows in detail."""

    pair: ProfilePair
    trees: Both[Tree | None]  # of each side's first recording; a saved profile has none
    tree_modules: Both[np.ndarray]  # for each module of a tree, its row in the side's profile
    findings: Sequence[Finding]
    bridge: Sequence[BridgeRow]
    accuracy: AccuracyJoin

    def own(self, finding: Finding) -> Finding | None:
        """Look up this rank's version of a finding, since a job's findings may come from any rank."""
        key = finding.kind, finding.subject, finding.serving
        return next((own for own in self.findings if (own.kind, own.subject, own.serving) == key), None)
