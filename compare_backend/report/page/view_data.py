"""Packs the flame graph and the timeline into the JSON that the page's scripts read.

To keep the page small, the data are columns of whole numbers, and a name is its place in one list of names.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compare_backend.findings.evidence import Evidence
from compare_backend.findings.finding import Finding
from compare_backend.findings.subjects import IdlePlace
from compare_backend.model.columns import Interner
from compare_backend.model.nesting import nearest
from compare_backend.model.sides import both
from compare_backend.model.text import printable
from compare_backend.report.document.parts import Document
from compare_backend.report.views.flame import DEVICE, STEP, Flame
from compare_backend.report.views.slices import Lane
from compare_backend.report.views.typical_step import TypicalStep, typical_steps_of
from compare_backend.report.words.figures import short_name

_MOST_SLICES = 45_000  # of a run's step; about 1.2 MB of the page
_MOST_ROWS, _MOST_LANES_OF_A_KIND = 8, 6
_LONGEST_NAME = 200


class ViewData:
    """The data of both views, and the links into them.

    A link is the set of flame graph nodes that a click on a finding or on a table's row highlights. Each `link_to_...`
    method adds one and returns its number, or None if there is nothing to highlight.
    """

    def __init__(self, document: Document, evidence: Evidence, flame: Flame, redact: Callable[[str], str]) -> None:
        self._evidence, self._flame, self._redact = evidence, flame, redact
        self._names = Interner[str]()
        self._links: list[dict[str, Any]] = []
        self._sides = range(len(document.runs))
        self.left_out = 0  # slices
        steps = typical_steps_of(evidence, flame, self._sides)
        self.has_timeline, self.has_origins = any(steps), bool(flame.origin.any())
        self._steps = [self._step(run.label, step) for run, step in zip(document.runs, steps, strict=True)]

    def link_to_finding(self, finding: Finding, title: str) -> int | None:
        own = self._evidence.own(finding) or replace(finding, sites=None)
        if len(nodes := self._flame.nodes_of(own)):
            return self._link(title, nodes.tolist(), own.subject if isinstance(own.subject, IdlePlace) else None)
        return self.link_to_name(title)

    def link_to_idle(self, place: IdlePlace, title: str) -> int | None:
        return self._link(title, nodes, place) if (nodes := self._flame.nodes_at(place)) else None

    def link_to_name(self, name: str) -> int | None:
        """Link a class's name to its instances' own work, and any other name to the operators and boxes so named."""
        flame, pair = self._flame, self._evidence.pair
        if len(instances := np.flatnonzero((pair.module_pairs.class_names == name) & (flame.of_module >= 0))):
            sites = both(lambda side: np.isin(pair.module_rows[side], instances))
            nodes = {*flame.of_module[instances].tolist(), *flame.nodes_of_sites(sites, with_modules=False).tolist()}
        else:
            # A box is named for the outermost operator, such as aten::linear, and a table for the innermost.
            sites = both(lambda side: (pair[side].text == name)[pair[side].sites.leaf])
            spellings = {name, short_name(name, 120), short_name(name, 160)}
            boxes = enumerate(zip(flame.name, flame.note, strict=True))
            nodes = {node for node, own in boxes if spellings.intersection(own)}
            nodes.update(flame.nodes_of_sites(sites, with_modules=False).tolist())
        return self._link(name, sorted(nodes), None) if nodes else None

    def as_json(self) -> dict[str, Any]:
        """Return the data, once all links are added. `home` is the node that the flame graph opens on."""
        flame = self._flame
        columns = {name: getattr(flame, name) for name in ("parent", "kind", "width", "change", "origin")}
        on_device = nearest(flame.parent, np.arange(len(flame.parent)) == DEVICE) >= 0
        has_work = flame.width[DEVICE] > 0
        tree = {name: _whole(values) for name, values in columns.items()} | {
            "name": self._ids(flame.name),
            "note": self._ids(flame.note),
            "times": [_whole(np.ceil(flame.times[side])) for side in self._sides],
            "home": DEVICE if has_work and not flame.change[~on_device].any() else STEP,
        }
        names = [self._redact(printable(name[: 5 * _LONGEST_NAME]))[:_LONGEST_NAME] for name in self._names.values()]
        return {"names": names, "tree": tree, "steps": self._steps, "links": self._links}

    def _link(self, title: str, nodes: list[int], place: IdlePlace | None) -> int:
        """Add a link. For idle time, it also highlights the host's slices that are named for that `place`."""
        wanted = place and (place.place or place.before)
        names = [
            number for number, name in enumerate(self._names.values()) if wanted and name.partition(" (")[0] == wanted
        ]
        self._links.append({"title": printable(short_name(title, 120)), "nodes": nodes, "names": names})
        return len(self._links) - 1

    def _ids(self, names: Iterable[str]) -> list[int]:
        return self._names.ids(names).tolist()

    def _step(self, label: str, step: TypicalStep | None) -> dict[str, Any]:
        if step is None:
            return {"label": label, "title": f"{label}: a saved profile holds no timeline", "length": 0, "lanes": []}
        every = step.lanes(every_call=False)
        lanes = _thinned(_busiest(every))
        self.left_out += sum(len(lane.slices) for lane in every) - sum(len(lane.slices) for lane in lanes)
        length = step.window[1] - step.window[0]
        title = f"{label}: {step.title}"
        return {
            "label": label,
            "title": title,
            "length": length,
            "time": step.duration,
            "lanes": list(map(self._lane, lanes)),
        }

    def _lane(self, lane: Lane) -> dict[str, Any]:
        slices = lane.slices
        columns = {"start": slices.start, "length": slices.end - slices.start, "row": slices.row, "node": slices.node}
        numbers = {name: _whole(values) for name, values in columns.items()}
        return {
            "title": self._redact(printable(lane.title)),
            "kind": lane.kind,
            "name": self._ids(slices.name),
            **numbers,
        }


def _whole(values: np.ndarray) -> list[int]:
    return np.rint(values.astype(float)).astype(np.int64).tolist()


def _busiest(lanes: Sequence[Lane]) -> list[Lane]:
    """Keep the busiest lanes of each kind. Dozens of streams would push the other run off the screen."""
    times = [int((lane.slices.end - lane.slices.start).sum()) for lane in lanes]
    return [
        lane
        for place, lane in enumerate(lanes)
        if sum(one.kind == lane.kind and (times[at], at) > (times[place], place) for at, one in enumerate(lanes))
        < _MOST_LANES_OF_A_KIND
    ]


def _thinned(lanes: Sequence[Lane]) -> list[Lane]:
    """Drop deeply nested slices, and then the shortest ones if there are still too many for the page."""
    lanes = [replace(lane, slices=lane.slices.take(lane.slices.row < _MOST_ROWS)) for lane in lanes]
    lengths = [lane.slices.end - lane.slices.start for lane in lanes]
    if sum(map(len, lengths)) <= _MOST_SLICES:
        return lanes
    is_kept = np.zeros(sum(map(len, lengths)), bool)
    is_kept[np.argsort(-np.concatenate(lengths), kind="stable")[:_MOST_SLICES]] = True
    kept = np.split(is_kept, np.cumsum([len(own) for own in lengths])[:-1])
    return [replace(lane, slices=lane.slices.take(own)) for lane, own in zip(lanes, kept, strict=True)]
