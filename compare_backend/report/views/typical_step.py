"""Chooses a typical step of a run, and turns it into the lanes of a timeline.

The lanes are the host's threads, the modules over their kernels, the device's streams, and its idle gaps.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from compare_backend.beans.kernel_names import kernel_name
from compare_backend.findings.evidence import Evidence
from compare_backend.findings.finding import Finding
from compare_backend.findings.reasons import HostDelay, StrayPauses
from compare_backend.findings.subjects import IdlePlace
from compare_backend.model.columns import extreme_by, find, find_rows, members, order_by, pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.intervals import Intervals
from compare_backend.model.nesting import depths, nearest, nest
from compare_backend.model.sides import SIDES
from compare_backend.model.trace import Kind, Phase, Role, map_text
from compare_backend.parsers.names.python_frames import function_name, is_user_frame
from compare_backend.profiles.building.hidden_work import compiled_work, positions
from compare_backend.profiles.building.idle import idle_pieces
from compare_backend.profiles.building.wall import step_windows
from compare_backend.profiles.profile import IdleCause
from compare_backend.report.views.flame import SPREAD_CAUSES, Flame, NodeKind
from compare_backend.report.views.slices import Lane, Slices, nested, rows_without_overlap
from compare_backend.report.words.host import IDLE_CAUSES, caller_name
from compare_backend.trees.modules import bare
from compare_backend.trees.tree import Tree

_MODULE_ROWS = 8
_PASSES_ON = 0.9  # a function that spends this share of its time in one callee gets no slice
_BRIEF = 0.003  # nor does one that takes less than this share of the step, which is about three pixels


class TypicalStep(Frozen):
    """The step of one run that the timeline shows, which is normally the one of median length.

    The largest finding should be visible in it. So a server's step is of that finding's phase, such as decode. If the
    finding is a pause that most steps lack, the step is one of those that pause.
    """

    evidence: Evidence
    flame: Flame
    side: int
    tree: Tree

    @cached_property
    def row(self) -> int:
        """The chosen step's row in the profile's table of steps."""
        steps = self.evidence.pair[self.side].steps
        own = np.flatnonzero(steps.recording == 0)
        usual = own[steps.typical[own]] if steps.typical[own].any() else own
        if (in_phase := steps.phase[usual] == self._phase).any():
            usual = usual[in_phase]
        usual = usual[np.argsort(steps.duration[usual], kind="stable")]
        usual = usual[-math.ceil(self._slow_share * len(usual)) :]
        return int(usual[(len(usual) - 1) // 2])

    @cached_property
    def _largest_finding(self) -> Finding | None:
        return max(self.evidence.findings, key=lambda finding: abs(finding.diff), default=None)

    @cached_property
    def _phase(self) -> int:
        """The phase to show for both runs: that of the largest finding, or else the commonest."""
        if self._largest_finding and self._largest_finding.serving:
            return self._largest_finding.serving
        return int(np.bincount(np.concatenate([self.evidence.pair[side].steps.phase for side in SIDES])).argmax())

    @cached_property
    def _slow_share(self) -> float:
        """The share of this run's steps that have the largest finding's pause, if at most half do. Otherwise 1."""
        for reason in self._largest_finding.reasons if self._largest_finding else ():
            if isinstance(reason, HostDelay | StrayPauses) and reason.side == self.side:
                return reason.steps / reason.of if 0 < 2 * reason.steps <= reason.of else 1
        return 1

    @property
    def title(self) -> str:
        steps = self.tree.trace.steps
        if not len(steps):
            return "the whole capture"
        phase = Phase(self.evidence.pair[self.side].steps.phase[self.row])
        name = f"{phase.name.lower()} step" if phase else "step"
        return f"{name} {steps.number[self.row]}" + " (a slow one)" * (self._slow_share < 1)

    @cached_property
    def window(self) -> tuple[int, int]:
        """The step's start and end. It starts when the host begins it, even if the device is still in the last one."""
        windows, spans = step_windows(self.tree), self.tree.trace.host.start[self.tree.step == self.row]
        return int(spans.min(initial=windows.start[self.row])), int(windows.end[self.row])

    @property
    def duration(self) -> int:
        return int(self.evidence.pair[self.side].steps.duration[self.row])

    def lanes(self, every_call: bool) -> list[Lane]:
        """Return the lanes that have any slice.

        Without `every_call`, the host shows only ranges, the user's functions and the operators that modules call.
        """
        lanes = [*self._threads(every_call), self._modules(), *self._streams(every_call), self._gaps()]
        return [replace(lane, slices=self._from_zero(lane.slices)) for lane in lanes if len(lane.slices)]

    def spans_of(self, sites: np.ndarray) -> Slices:
        """Return a slice for each unbroken sequence of kernels that belong to these sites."""
        chosen = np.zeros(len(self.evidence.pair[self.side].sites) + 1, bool)
        chosen[sites] = True
        return self._from_zero(self._runs(np.arange(len(self.work)), np.where(chosen[self.site], 0, -1)))

    @cached_property
    def work(self) -> np.ndarray:
        """The rows of the trace's kernels and copies that belong to this step."""
        return np.flatnonzero((self.tree.work_step == self.row) & ~self.tree.trace.work.mistimed)

    @cached_property
    def site(self) -> np.ndarray:
        """The profile's site for each row of `work`. Only the profile knows the modules of compiled kernels."""
        tree, profile, work = self.tree, self.evidence.pair[self.side], self.work
        costs = profile.costs.take((profile.costs.step == self.row) & (profile.costs.kernels > 0))
        position = positions(tree, compiled_work(tree))[work]
        if len(work) and position.min() >= 0:
            return pick(costs.site, find(costs.position, position))
        host, ids = tree.trace.host, {text: number for number, text in enumerate(profile.text)}
        call, launch = tree.module_operators.of_work[work], tree.trace.work.launch[work]
        texts = pick(host.name, call, 0), pick(host.shapes, call, 0), tree.trace.work.name[work]
        wanted = [
            self.evidence.tree_modules[self.side][tree.work_module[work]],
            pick(tree.backward, launch, False),
            *(map_text(tree.trace.text, own, lambda text: ids.get(text, -1), np.int64) for own in texts),
        ]
        sites = profile.sites.take(costs.site)
        return pick(
            costs.site, find_rows([sites.module, sites.backward, sites.operator, sites.shapes, sites.kernel], wanted)
        )

    @cached_property
    def node(self) -> np.ndarray:
        """The flame graph's node for each row of `work`."""
        return pick(self.flame.of_site[self.side], self.site)

    def _from_zero(self, slices: Slices) -> Slices:
        slices = slices.take(np.lexsort((slices.row, slices.start)))
        return replace(slices, start=slices.start - self.window[0], end=slices.end - self.window[0])

    def _threads(self, every_call: bool) -> Iterator[Lane]:
        slices, thread = self._host_calls if every_call else self._outer_host_calls()
        launching = self.tree.trace.host.thread[self.tree.step == self.row]
        threads = sorted(members(thread), key=lambda one: slices.start[one[1]].min()) if len(slices) else []
        for number, (_, rows) in enumerate((one for one in threads if every_call or one[0] in launching), 1):
            yield Lane(f"Host thread {number}", "host", nested(slices.take(rows)))

    def _outer_host_calls(self) -> tuple[Slices, np.ndarray]:
        """The part of `_host_calls` that gives an overview: ranges, outermost calls, and the user's main functions."""
        (slices, thread), tree = self._host_calls, self.tree
        role = tree.trace.host.role
        is_outer = np.isin(role, (Role.ANNOTATION, Role.OPTIMIZER)) | (
            (role == Role.RUNTIME) & (tree.innermost_operator < 0)
        )
        is_outer[tree.module_operators.spans] = True
        is_outer |= (role == Role.RUNTIME) & ~pick(role == Role.RUNTIME, tree.parent, False)
        # Below the user's outer functions come a model's `forward`s, which the lane of modules shows better.
        in_module = pick(tree.module, tree.spans_at(slices.start, thread, role == Role.MODULE), 0) > 0
        kept = np.where(slices.source >= 0, is_outer[slices.source], ~in_module)
        slices, thread = slices.take(kept), thread[kept]
        order = order_by(slices.start, -slices.end)
        slices, thread = slices.take(order), thread[order]
        # A function that only calls another, is brief, or lasts the whole step would take a row and tell nothing.
        length, parent = slices.end - slices.start, nest(slices.start, slices.end, thread)
        inner = extreme_by(np.maximum, parent, length * (slices.source < 0), len(slices), 0)
        tells = (
            (inner < _PASSES_ON * length) & (_BRIEF * self.duration < length) & (length < _PASSES_ON * self.duration)
        )
        kept = (slices.source >= 0) | tells
        return slices.take(kept), thread[kept]

    @cached_property
    def _host_calls(self) -> tuple[Slices, np.ndarray]:
        """The step's spans and the user's Python functions, with the thread of each."""
        tree, trace, flame = self.tree, self.tree.trace, self.flame
        host, spans = trace.host, np.flatnonzero((tree.step == self.row) & (trace.host.role != Role.STEP))
        launch, call = trace.work.launch[self.work], tree.module_operators.of_work[self.work]
        operator = pick(nearest(flame.parent, flame.kind == NodeKind.OPERATOR), self.node)
        node = extreme_by(np.maximum, launch, self.node, len(host), -1)
        node = np.where(tree.is_operator, extreme_by(np.maximum, call, operator, len(host), -1), node)[spans]
        names = trace.map_text(host.name[spans], bare, object)
        is_module = host.role[spans] == Role.MODULE
        pairs, rows = self.evidence.pair.module_pairs, self.evidence.tree_modules[self.side]
        module = pick(flame.of_module, pairs.rows[self.side][rows[tree.module[spans[is_module]]]])
        names[is_module] = np.where(module >= 0, np.array(flame.name, object)[module], names[is_module])
        calls = Slices.of(len(spans), start=host.start[spans], end=host.end[spans], name=names, node=node, source=spans)
        frames = trace.frames.take((trace.frames.start >= self.window[0]) & (trace.frames.start < self.window[1]))
        frames = frames.take(trace.map_text(frames.name, is_user_frame, bool) & (frames.end <= self.window[1]))
        names = trace.map_text(frames.name, caller_name, object)
        functions = Slices.of(len(frames), start=frames.start, end=frames.end, name=names)
        return Slices.concat([calls, functions]), np.append(host.thread[spans], frames.track)

    def _modules(self) -> Lane:
        """Build the lane of modules. It has a row for each depth of the model, and a slice spans a module's kernels."""
        flame, work = self.flame, self.tree.trace.work
        computing = np.flatnonzero(work.kind[self.work] != Kind.COMMUNICATION)
        is_module, depth = flame.kind == NodeKind.MODULE, depths(flame.parent) - 2
        backward = pick(self.evidence.pair[self.side].sites.backward, self.site[computing], False)
        rows = []
        for row in range(min(int(depth[is_module].max(initial=-1)) + 1, _MODULE_ROWS)):
            module = pick(nearest(flame.parent, is_module & (depth == row)), self.node[computing])
            runs = self._runs(computing, np.where(module >= 0, 2 * module + backward, -1))
            names = [flame.name[key // 2] + " (backward)" * (key % 2) for key in runs.node.tolist()]
            rows.append(Slices.of(len(runs), start=runs.start, end=runs.end, name=names, row=row, node=runs.node // 2))
        return Lane("Modules", "modules", Slices.concat(rows))

    def _runs(self, rows: np.ndarray, keys: np.ndarray) -> Slices:
        """Join consecutive `rows` of `work` that have the same key into one slice, whose `node` is that key.

        Work with the key -1 gets no slice.
        """
        start, end = self.tree.trace.work.start[self.work[rows]], self.tree.trace.work.end[self.work[rows]]
        end = np.minimum(np.maximum.accumulate(end), np.append(start[1:], end.max(initial=0))[: len(end)])
        first = np.flatnonzero(np.diff(keys, prepend=-2))
        last = np.append(first[1:], len(keys))[: len(first)] - 1
        return Slices.of(len(first), start=start[first], end=end[last], node=keys[first]).take(keys[first] >= 0)

    def _streams(self, every_call: bool) -> Iterator[Lane]:
        """Yield a lane for each stream. Kernels that overlap are stacked with `every_call`, and else trimmed."""
        trace = self.tree.trace
        if trace.capture.platform == "CPU" or not len(self.work):  # its work is the host's operators
            return
        work, text = trace.work.take(self.work), trace.text
        for stream, rows in members(work.stream):
            kinds = list(zip(work.label[rows].tolist(), work.type[rows].tolist(), strict=True))
            names = {kind: kernel_name(text[kind[0]], text[kind[1]]) for kind in set(kinds)}
            slices = Slices.of(
                len(rows),
                start=work.start[rows],
                end=work.end[rows],
                name=[names[kind] for kind in kinds],
                node=self.node[rows],
                source=self.work[rows],
            )
            if every_call:
                slices = replace(slices, row=rows_without_overlap(slices.start.tolist(), slices.end.tolist()))
            else:  # as in the sheets, a kernel's time begins when its predecessor ends
                until = np.maximum.accumulate(slices.end)
                slices = replace(
                    slices, start=np.maximum(slices.start, np.append(slices.start[0], until[:-1])), end=until
                )
            number = text[stream].rpartition("\n")[2].removeprefix("Stream ")  # it follows the device's
            yield Lane(f"Stream {number}".strip(), "stream", slices)

    def _gaps(self) -> Lane:
        """Build the lane of idle time, with each gap named for its cause and tied to its node in the flame graph."""
        start, end, cause = idle_pieces(self.tree)
        inside = (start >= self.window[1] - self.duration) & (end <= self.window[1]) & (end > start)
        start, end, cause = start[inside], end[inside], cause[inside].astype(np.int64)
        node = np.array([self.flame.of_idle.get(IdlePlace(each), -1) for each in IdleCause])[cause]
        for place, own in self.flame.of_idle.items():
            if place.spread:  # it may have taken all the time of a cause, which then has no node
                node[(node < 0) & np.isin(cause, SPREAD_CAUSES)] = own
            elif place.place or place.before:
                # The finding may name another cause than the gap has, such as the sleep behind a synchronisation.
                there = self._are_at(place, start, end)
                alike = there & (cause == place.cause)
                enough = 2 * (end - start)[alike].sum() >= self.flame.times[self.side][own]
                node[alike if enough else there] = own
                cause[node == own] = place.cause
        first = np.flatnonzero(
            (np.diff(node, prepend=-2) != 0) | (np.diff(cause, prepend=-1) != 0) | (start != np.roll(end, 1))
        )
        last = np.append(first[1:], len(start))[: len(first)] - 1
        places = {own: f" in {place.place}" for place, own in self.flame.of_idle.items() if place.place}
        names = [IDLE_CAUSES[IdleCause(cause[one])] + places.get(node[one], "") for one in first.tolist()]
        title = "Between operators" if self.tree.trace.capture.platform == "CPU" else "Device idle"
        return Lane(
            title, "idle", Slices.of(len(first), start=start[first], end=end[last], name=names, node=node[first])
        )

    def _are_at(self, place: IdlePlace, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Tell which gaps belong to a place of idle time.

        A gap does if the host spends most of it in the place's function, or if it ends at the call that the place
        precedes.
        """
        calls, wanted = self._host_calls[0], place.place or place.before
        alike = {name for name in set(calls.name) if wanted in (name, function_name(name), name.partition(" (")[0])}
        calls = calls.take(np.array([name in alike for name in calls.name], bool))
        if not place.place:
            return np.isin(end, calls.start)
        within = Intervals.union(calls.start, calls.end)
        return 2 * (within.length_before(end) - within.length_before(start)) > end - start


def typical_steps_of(evidence: Evidence, flame: Flame, sides: Sequence[int]) -> list[TypicalStep | None]:
    """Return each run's typical step, or None for a saved profile, which has no timeline."""
    return [TypicalStep(evidence, flame, side, tree) if (tree := evidence.trees[side]) else None for side in sides]
