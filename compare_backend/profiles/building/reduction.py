"""Reduces the tree of one recording to a `Profile`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import Interner, count_by, extreme_by, group, inverse, pick, sum_by
from compare_backend.model.intervals import Intervals
from compare_backend.model.trace import Activity, Role
from compare_backend.profiles.building import totals
from compare_backend.profiles.building.collectives import collectives_of
from compare_backend.profiles.building.hidden_work import compiled_work, graph_nodes, positions
from compare_backend.profiles.building.idle import idle_time
from compare_backend.profiles.building.routing import routed_modules
from compare_backend.profiles.building.sources import work_sources
from compare_backend.profiles.building.wall import WallTimes, step_windows, wall_times
from compare_backend.profiles.building.workloads import workloads_of
from compare_backend.profiles.profile import Costs, ModuleTree, Placement, Profile, Sites, StepTimes
from compare_backend.trees.ledger import ledger_of
from compare_backend.trees.lost_work import unfinished_steps
from compare_backend.trees.modules import bare, is_range
from compare_backend.trees.replay_losses import graph_holes
from compare_backend.trees.steps.notices import are_guessed, may_be_layers
from compare_backend.trees.steps.typical import typical_steps
from compare_backend.trees.steps.warm_up import warm_up_of
from compare_backend.trees.tree import Operators, Tree


def profile_of(tree: Tree, top_operators: Operators | None = None) -> Profile:
    """Build a recording's profile. If `top_operators` is given, those calls count as the outermost operators."""
    trace, top = tree.trace, top_operators or tree.top_operators
    windows = step_windows(tree)
    steps = _step_times(tree, windows)
    warm_up = warm_up_of(trace, windows, np.flatnonzero(steps.typical))
    opening = np.isin(np.arange(len(steps)), warm_up.steps)
    steps = replace(steps, typical=steps.typical & ~opening, warm_up=opening)
    walls = wall_times(trace.work, windows, nested=trace.capture.platform == "CPU")
    idle, host_times = idle_time(tree, windows, walls.running, steps.typical)
    text = Interner(*trace.text)
    workloads = workloads_of(tree, text)
    compiled = compiled_work(tree)
    sites, site = _sites(tree, top, {**workloads.of_work, "compiled": compiled})
    modules = _module_tree(tree, steps.typical, text)
    return Profile(
        trace.capture,
        ledger_of(tree),
        np.array(text.values(), object),
        {**trace.dims, **workloads.dims},
        modules,
        sites,
        workloads.table,
        _costs(tree, site, positions(tree, compiled), walls),
        idle,
        steps,
        totals.operator_calls(tree),
        totals.top_operators(tree, top),
        totals.host_calls(trace),
        totals.task_totals(trace),
        collectives_of(tree),
        tree.modules.has_model,
        bool(tree.is_operator.any()),
        warm_up=warm_up.duration,
        cold_start=warm_up.cold_start,
        graphs=graph_nodes(tree),
        host_times=host_times,
    )


def _step_times(tree: Tree, windows: Intervals) -> StepTimes:
    """Describe each step, and mark as typical those that are whole and may be judged."""
    steps, host, count = tree.trace.steps, tree.trace.host, len(windows.start)
    launches = np.zeros(len(host) + 1, bool)
    launches[tree.trace.work.launch] = True
    stated = {name: getattr(steps, name) for name in ("number", "phase", "requests", "tokens", "context") if len(steps)}
    typical = typical_steps(tree)
    whole = np.setdiff1d(typical, unfinished_steps(tree))
    is_typical = inverse(whole if len(whole) else typical, count) >= 0
    plain = np.ones(count, bool) if not len(steps) else steps.phase == 0
    # A step in which only the host works is part of the cost, unless a server waited for requests.
    inside = np.maximum.accumulate(is_typical) & np.maximum.accumulate(is_typical[::-1])[::-1]
    is_typical |= inside & plain & (count_by(tree.work_step, count) == 0)
    follows = (np.diff(steps.number) == 1) & (np.diff(steps.recording) == 0) & plain[1:]
    return StepTimes.of(
        count,
        duration=windows.end - windows.start,
        typical=is_typical,
        guessed=are_guessed(tree.trace),
        unsure=may_be_layers(tree.trace),
        cycle=steps.recording if len(steps) else 0,
        unmarked=steps.unmarked if len(steps) else True,
        pause_before=np.append(0, (windows.start[1:] - windows.end[:-1]) * follows),
        graph_holes=graph_holes(tree, count),
        launches=count_by(tree.step[launches[:-1]], count),
        synchronisations=count_by(tree.step[host.activity == Activity.SYNCHRONISATION], count),
        **stated,
    )


def _module_tree(tree: Tree, typical: np.ndarray, text: Interner[str]) -> ModuleTree:
    modules, host, calls = tree.modules, tree.trace.host, tree.calls
    size, module, backward = len(modules), tree.module[calls], tree.backward[calls]
    framed = host.role[calls] <= Role.OPTIMIZER
    ranges = np.array([is_range(frame) for frame in modules.frames])
    return ModuleTree.of(
        size,
        frame=text.ids(modules.frames),
        parent=modules.parents,
        dotted=text.ids(bare(frame) * is_range(frame) for frame in modules.frames),
        named=ranges,
        placement=ranges * Placement.RANGE,
        stack=pick(host.stack, extreme_by(np.minimum, module[framed], calls[framed], size, -1), 0),
        forward_calls=count_by(module[~backward], size),
        backward_calls=count_by(module[backward], size),
        recomputed=count_by(module[backward & framed], size) > 0,
        routed=routed_modules(tree, typical),
    )


def _sites(tree: Tree, top: Operators, further: dict[str, np.ndarray]) -> tuple[Sites, np.ndarray]:
    """Group the device work into sites. Return the sites, and the site of each piece of work."""
    host, work = tree.trace.host, tree.trace.work
    operator, leaf = tree.module_operators.of_work, pick(tree.innermost_operator, work.launch)
    leaf_shapes = pick(host.shapes, leaf, 0)
    facts = {
        "module": tree.work_module,
        "backward": pick(tree.backward, work.launch, False),
        "operator": pick(host.name, operator, 0),
        "shapes": pick(host.shapes, operator, 0),
        "dtypes": pick(host.dtypes, operator, 0),
        "top_operator": pick(host.name, top.of_work, 0),
        "leaf": pick(host.name, leaf, 0),
        "leaf_shapes": leaf_shapes,
        "kernel": work.name,
        "kernel_shapes": work.shapes if work.shapes.any() or work.task_type.any() else leaf_shapes * ~work.replayed,
        **{name: getattr(work, name) for name in ("label", "type", "core", "unit", "kind", "collective", "replayed")},
        "source": work_sources(tree),
        **further,
    }
    site, first = group(*facts.values())
    longest, shortest = (extreme_by(f, site, work.duration, len(first), 0) for f in (np.maximum, np.minimum))
    columns = {name: values[first] for name, values in facts.items()}
    return Sites.of(len(first), longest=longest, shortest=shortest, **columns), site


def _costs(tree: Tree, site: np.ndarray, position: np.ndarray, walls: WallTimes) -> Costs:
    """Sum the device work by step, site and position."""
    work, step = tree.trace.work, tree.work_step
    call = tree.module_operators.of_work
    begins_call = call < 0
    begins_call[group(call)[1]] = True
    # Work can run in another step than the one that launched it. That step's wall time is then a row of its own.
    strays = np.flatnonzero(walls.step != step[walls.work])
    keys = (
        np.append(step, walls.step[strays]),
        np.append(site, site[walls.work[strays]]),
        np.append(position, position[walls.work[strays]]),
    )
    rows, first = group(*keys)
    size, row = len(first), rows[: len(work)]
    wall_row = row[walls.work]
    wall_row[strays] = rows[len(work) :]
    return Costs.of(
        size,
        **{name: key[first] for name, key in zip(("step", "site", "position"), keys, strict=True)},
        kernels=count_by(row, size),
        calls=sum_by(row, begins_call, size),
        device=sum_by(row, work.duration, size),
        busy=sum_by(row, walls.busy, size),
        wall=np.bincount(wall_row, walls.wall, size),
    )
