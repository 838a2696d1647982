"""Builds the differential flame graph: one tree of modules, operators and kernels, with both runs' time per step."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from enum import IntEnum

import numpy as np

from compare_backend.beans.kernel_names import kernel_name
from compare_backend.findings.bridge import ProfilerOverhead
from compare_backend.findings.evidence import Evidence
from compare_backend.findings.finding import BETTER, WORSE, Finding
from compare_backend.findings.subjects import IdlePlace
from compare_backend.findings.work.levels import Level, choose_levels
from compare_backend.model.columns import extreme_by, group, inverse, pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.nesting import nearest, subtree_sums
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.model.trace import Kind
from compare_backend.profiles.profile import IdleCause, Placement
from compare_backend.report.words.figures import short_name
from compare_backend.report.words.host import IDLE_CAUSES, place_name

STEP, DEVICE = 0, 1  # the first two nodes
SPREAD_CAUSES = IdleCause.LAUNCHING, IdleCause.PYTHON  # of idle time that is spread over many calls
_MOST_NODES = 16_000  # about 1 MB of the page
_GROUPS = {Level.COMMUNICATION: (STEP, "Communication"), Level.COPIES: (DEVICE, "Copies")}


class NodeKind(IntEnum):
    GROUP = 0
    MODULE = 1
    OPERATOR = 2
    KERNEL = 3
    IDLE = 4


class Flame(Frozen):
    """The tree, as columns with one row for each node. A parent comes before its children.

    Times are nanoseconds per step, and include the node's children. The `of_...` fields give the node of a profile's
    site (a kernel with the module and operator that launched it), of a pair of modules, and of a place of idle time.
    """

    parent: np.ndarray
    kind: np.ndarray
    name: Sequence[str]
    note: Sequence[str]  # a module's class, or a kernel's full name
    times: Both[np.ndarray]
    width: np.ndarray  # each leaf counts with the longer of its two times, so that removed work stays visible
    change: np.ndarray  # 1 or -1 where the estimator confirmed it; for a module, in its own work
    origin: np.ndarray  # an error begins in this module
    of_site: Both[np.ndarray]
    of_module: np.ndarray  # per module pair; -1 if modules are not shown
    of_idle: dict[IdlePlace, int]

    def nodes_of(self, finding: Finding) -> np.ndarray:
        """The nodes that hold a finding's work or its idle time."""
        if isinstance(finding.subject, IdlePlace):
            return np.array(self.nodes_at(finding.subject), int)
        if finding.sites is None:
            return np.zeros(0, int)
        return self.nodes_of_sites(finding.sites, with_modules=finding.kind.startswith("module"))

    def nodes_of_sites(self, sites: Both[np.ndarray], with_modules: bool) -> np.ndarray:
        """The kernels of these sites, the operators that launched them and, if asked for, those operators' modules."""
        nodes = np.unique(np.concatenate([self.of_site[side][sites[side]] for side in SIDES]))
        kinds = [NodeKind.OPERATOR, NodeKind.MODULE] if with_modules else [NodeKind.OPERATOR]
        around = np.concatenate([nodes, *(nearest(self.parent, self.kind == kind)[nodes] for kind in kinds)])
        return np.unique(around[around >= 0])

    def nodes_at(self, place: IdlePlace) -> list[int]:
        """The nodes of a place of idle time. Time that is spread over many host calls also gets those calls' nodes."""
        causes = (place.cause, *SPREAD_CAUSES) if place.spread else ()
        return sorted({self.of_idle[one] for one in (place, *map(IdlePlace, causes)) if one in self.of_idle})


class _Nodes:
    """The tree while it is built. `child` finds a node by its parent and key, and adds it if it is new."""

    def __init__(self) -> None:
        self.rows: list[tuple[int, NodeKind, str, str]] = [(-1, NodeKind.GROUP, "Step", "")]
        self._known: dict[Hashable, int] = {}

    def child(self, parent: int, kind: NodeKind, key: Hashable, name: str, note: str = "") -> int:
        node = self._known.setdefault((parent, kind, key), len(self.rows))
        if node == len(self.rows):
            self.rows.append((parent, kind, name, note))
        return node


def flame_of(evidence: Evidence, judged: bool) -> Flame:
    """Build the tree. No change is marked as confirmed unless timing was `judged`.

    A kernel hangs under its module and operator only where both runs have those to compare, as in the findings.
    """
    pair, nodes = evidence.pair, _Nodes()
    nodes.child(STEP, NodeKind.GROUP, "device", "Operators' time" if pair.on_cpu else "Device time")
    levels = choose_levels(pair, None)
    of_module = _module_nodes(evidence, nodes, shown=levels.finest == Level.MODULE)
    of_site = both(lambda side: _work_nodes(evidence, side, levels.of_site[side], of_module, nodes))
    idle_rows = [(row.subject, row) for row in evidence.bridge if isinstance(row.subject, IdlePlace)]
    of_idle = _idle_nodes([place for place, _ in idle_rows], nodes, pair.on_cpu)
    parents, kinds, names, notes = zip(*nodes.rows, strict=True)
    parent, kind, size = np.array(parents), np.array(kinds), len(parents)

    own = both(lambda side: np.bincount(of_site[side], pair.site_time[side], size).astype(float))
    for place, row in idle_rows:
        for side in SIDES:
            own[side][of_idle[place]] += row.times[side]
    times = both(lambda side: subtree_sums(parent, own[side]))
    change = _confirmed(evidence, parent, kind, of_site, times) if judged else np.zeros(size, int)
    for place, row in idle_rows:
        if row.believed and judged:
            change[of_idle[place]] = np.sign(row.diff)
    traced = [row for row in evidence.bridge if not isinstance(row.subject, ProfilerOverhead)]
    steps = both(lambda side: sum(row.times[side] for row in traced))
    overlaps = not np.allclose([own[STEP] for own in times], steps, rtol=1e-3)
    root = "Profiled step" if len(traced) < len(evidence.bridge) else "Step"
    names = (root + ", with overlapping work laid end to end" * overlaps, *names[1:])
    origin = np.zeros(size + 1, bool)
    origin[of_module[[row for row, one in evidence.accuracy.by_row.items() if one.verdict == "origin"]]] = True
    width = subtree_sums(parent, np.maximum(*own))

    kept = _widest(parent, width, needed=origin[:size] | (np.arange(size) <= DEVICE))
    new = inverse(kept, size)
    new = new[nearest(parent, new >= 0)]  # a node that is left out is counted in the one around it
    return Flame(
        pick(new, parent[kept]),
        kind[kept],
        [names[node] for node in kept],
        [notes[node] for node in kept],
        both(lambda side: times[side][kept]),
        width[kept],
        change[kept],
        origin[kept],
        both(lambda side: new[of_site[side]]),
        pick(new, of_module),
        {place: int(new[node]) for place, node in of_idle.items()},
    )


def _module_nodes(evidence: Evidence, nodes: _Nodes, shown: bool) -> np.ndarray:
    """Add a node for each pair of modules, and return each pair's node. All are -1 unless modules are `shown`."""
    pairs = evidence.pair.module_pairs
    of_module = np.full(len(pairs), -1)
    for row, above in enumerate(pairs.parent.tolist()[:-1] if shown else ()):
        parent, name, class_name = of_module[above] if above >= 0 else DEVICE, pairs.name(row), pairs.classes[1][row]
        of_module[row] = nodes.child(int(parent), NodeKind.MODULE, row, name, class_name * (class_name not in name))
    return of_module


def _work_nodes(evidence: Evidence, side: int, level: np.ndarray, of_module: np.ndarray, nodes: _Nodes) -> np.ndarray:
    """Add nodes for one run's operators and kernels, and return the kernel's node for each of its sites."""
    pair = evidence.pair
    sites, text = pair[side].sites, pair[side].text
    module = np.where(level == Level.MODULE, of_module[pair.module_rows[side]], -1)
    has_operator = np.isin(level, (Level.MODULE, Level.OPERATOR)) & (sites.operator > 0)
    has_operator &= ~sites.replayed | (sites.placement == Placement.BORROWED)  # else it is only the graph's launch
    operator = np.where(has_operator, pair.operators("operator")[side], -1)
    kernel = pair.names(pair.kernel_column)[side]
    if (sites.kind == Kind.COMMUNICATION).any():  # the two vendors' collectives share only their kind
        kernel = np.where(level == Level.COMMUNICATION, pair.names("collective")[side], kernel)
    keys = level, module, operator, sites.backward & has_operator, kernel
    alike, first = group(*keys)
    found, outside = [], "Outside modules" if of_module.max() >= 0 else ""
    for site, own_level, node, operator_key, backward, key in zip(
        first.tolist(), *(key[first].tolist() for key in keys), strict=True
    ):
        if node < 0:
            parent, title = _GROUPS.get(own_level, (DEVICE, outside))
            node = nodes.child(parent, NodeKind.GROUP, title, title) if title else DEVICE
        if operator_key >= 0:
            name = short_name(text[sites.operator[site]], 120)
            node = nodes.child(node, NodeKind.OPERATOR, (operator_key, backward), name, "backward" * backward)
        label = text[sites.label[site]]
        name = kernel_name(label, text[sites.type[site]])
        name = (own_level == Level.COMMUNICATION and text[sites.collective[site]]) or name
        found.append(nodes.child(node, NodeKind.KERNEL, key, name, short_name(label, 160) * (label != name)))
    return np.array(found, np.int64)[alike]


def _idle_nodes(places: Sequence[IdlePlace], nodes: _Nodes, on_cpu: bool) -> dict[IdlePlace, int]:
    """Add a node for idle time, one under it for each cause, and one under that for each named place."""
    of_idle = {}
    for place in places:
        idle = nodes.child(STEP, NodeKind.IDLE, "idle", "Between operators" if on_cpu else "Idle")
        cause = of_idle[IdlePlace(place.cause)] = nodes.child(
            idle, NodeKind.IDLE, place.cause, IDLE_CAUSES[place.cause]
        )
        if place != IdlePlace(place.cause):
            of_idle[place] = nodes.child(cause, NodeKind.IDLE, place, place_name(place))
    return of_idle


def _confirmed(
    evidence: Evidence, parent: np.ndarray, kind: np.ndarray, of_site: Both[np.ndarray], times: Both[np.ndarray]
) -> np.ndarray:
    """Return for each node 1 if it is confirmed slower, -1 if faster, and else 0.

    A module takes the answer of its finding. Operators and kernels are judged in groups. Those of one name within a
    finding are a group, since in a hundred layers each may be too small to matter alone. Siblings that only one run has
    are a group too, since a kernel that replaces a longer one is not slower.
    """
    pair, size = evidence.pair, len(parent)
    findings = [finding for finding in evidence.findings if finding.sites and finding.timing in (*WORSE, *BETTER)]
    change, of_finding = np.zeros(size + 1, int), np.full(size, -1)
    module = nearest(parent, kind == NodeKind.MODULE)
    for number, finding in enumerate(findings):
        for side, sites in enumerate(finding.sites or ()):
            of_finding[of_site[side][sites]] = number
            if finding.kind.startswith("module"):
                change[module[of_site[side][sites]]] = 1 if finding.timing in WORSE else -1
    leaves, in_both = np.concatenate(of_site), np.minimum(*times) > 0
    operators, kernels = np.concatenate(pair.operators("operator")), np.concatenate(pair.names(pair.kernel_column))
    for level, outer, name in ((NodeKind.OPERATOR, 0 * operators, operators), (NodeKind.KERNEL, operators, kernels)):
        node = nearest(parent, kind == level)[leaves]
        owner, outer, name = (
            extreme_by(np.maximum, node, key, size, 0)[node] for key in (of_finding[leaves], outer, name)
        )
        outer = outer * (kind[parent[node]] == NodeKind.OPERATOR)
        item, first = group(owner, np.where(owner >= 0, -1, parent[node]), outer, np.where(in_both[node], name, -1))
        item[node < 0] = -1
        change[node] = pick(pair.changes((item[: len(of_site[0])], item[len(of_site[0]) :]), len(first)).signs, item, 0)
    in_lone_operator = np.flatnonzero((kind[parent] == NodeKind.OPERATOR) & ~in_both[parent] & (parent >= 0))
    change[in_lone_operator] = change[parent[in_lone_operator]]
    return change[:size]


def _widest(parent: np.ndarray, width: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """Choose the nodes that the page has room for: the `needed` ones and the widest, each with its ancestors."""
    is_kept = subtree_sums(parent, needed.astype(np.int64)) > 0
    widest = np.argsort(-width, kind="stable")[:_MOST_NODES]
    is_kept[widest[width[widest] > 0]] = True
    return np.flatnonzero(is_kept)
