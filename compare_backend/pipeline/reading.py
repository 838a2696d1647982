"""Turns the captures of one rank into profiles: each side's run, its repeats and its module source."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from compare_backend.findings.fitness.notices import RepeatGivenTwice
from compare_backend.model.errors import InputError
from compare_backend.model.nesting import TooDeepError
from compare_backend.model.trace import Trace
from compare_backend.parsers.side_files.json_files import read_model_memory, read_module_list
from compare_backend.parsers.side_files.step_times import read_step_times
from compare_backend.parsers.workers import INLINE
from compare_backend.pipeline.runs import Run
from compare_backend.pipeline.saved.file import Recorded, load_rank
from compare_backend.pipeline.sides import SideFiles
from compare_backend.pipeline.trace_loader import TraceLoader
from compare_backend.profiles.building.naming import ModuleList, with_names
from compare_backend.profiles.building.reduction import profile_of
from compare_backend.profiles.memory.of_trace import with_memory
from compare_backend.profiles.pairing.like_steps import in_like_steps
from compare_backend.profiles.profile import Profile
from compare_backend.trees.cpu import with_operators_as_work
from compare_backend.trees.lost_work import cut_short, lost_work
from compare_backend.trees.steps.iterations import with_steps
from compare_backend.trees.steps.membership import select_step
from compare_backend.trees.steps.typical import with_cycles_as_steps
from compare_backend.trees.tree import Tree, build_tree


def read_sides(
    sides: Sequence[SideFiles], dumped: Sequence[ModuleList | None], loader: TraceLoader
) -> list[tuple[Recorded, Tree | None]]:
    """Reads one side or both, each with the tree of its first recording unless that was saved as a profile.

    `dumped` has the names of each side's modules as its tensors give them, for a trace without a list of its own.
    """
    firsts, on_cpu = _first_recordings(sides, dumped, loader)

    def further_recording(run: Run, step: int | None) -> Recorded:
        if not run.source:
            return _saved(run, step)
        ((_, trace),) = loader.traces([run.source])
        return _reduced(trace, run, on_cpu, step)[0]

    read = []
    for side, (first, tree) in zip(sides, firsts, strict=True):
        repeats = [one for run in side.repeats for one in further_recording(run, side.step).profiles]
        module_source = (
            further_recording(side.module_source, None).profiles[0] if side.module_source else first.module_source
        )
        own, *others = _checked([*first.profiles, *repeats])
        own = replace(own, unprofiled=(*own.unprofiled, *map(read_step_times, side.step_times)))
        read.append((Recorded([own, *others], module_source), tree))
    return _in_like_steps(read) if len(read) > 1 and all(side.step is None for side in sides) else read


def _first_recordings(
    sides: Sequence[SideFiles], dumped: Sequence[ModuleList | None], loader: TraceLoader
) -> tuple[list[tuple[Recorded, Tree | None]], bool]:
    """Returns each side's first recording, and whether the CPU stands in for a device because no run has one."""
    saved = {place: _saved(side.run, side.step) for place, side in enumerate(sides) if not side.run.source}
    places = [place for place in range(len(sides)) if place not in saved]
    sources = [side.run.source for side in sides if side.run.source]
    reducing: dict[int, Future[tuple[Recorded, Tree]]] = {}

    def reduce(place: int, trace: Trace, on_cpu: bool) -> None:
        reducing[place] = threads.submit(_reduced, trace, sides[place].run, on_cpu, sides[place].step, dumped[place])

    # Threads overlap only inside numpy, which is most of the work on a large trace.
    with ThreadPoolExecutor(2) if loader.jobs_for(sources) > 1 else INLINE as threads:
        cpu_only = {}
        for number, trace in loader.traces(sources):
            if _is_cpu_only(trace):
                cpu_only[places[number]] = trace  # how to reduce it depends on the other side
            else:
                reduce(places[number], trace, False)
        on_cpu = not reducing and all(one.profiles[0].capture.platform == "CPU" for one in saved.values())
        for place in list(cpu_only):
            reduce(place, cpu_only.pop(place), on_cpu)
    return [(saved[place], None) if place in saved else reducing[place].result() for place in range(len(sides))], on_cpu


def _in_like_steps(sides: list[tuple[Recorded, Tree | None]]) -> list[tuple[Recorded, Tree | None]]:
    """Regroups the steps of either side if one of its steps is not like a step of the other."""
    alike = in_like_steps((sides[0][0].profiles, sides[1][0].profiles))
    return [
        (replace(own, profiles=new), with_cycles_as_steps(tree) if tree and new[0] is not own.profiles[0] else tree)
        for (own, tree), new in zip(sides, alike, strict=True)
    ]


def _saved(run: Run, step: int | None) -> Recorded:
    assert run.saved_rank is not None
    if step is not None:
        raise InputError(f"{run.path}: a step cannot be cut out of a saved profile; save it with --base_step instead")
    return load_rank(run.path, run.saved_rank)


def _is_cpu_only(trace: Trace) -> bool:
    return trace.capture.platform == "CPU" and not len(trace.work)


def _reduced(
    trace: Trace, run: Run, on_cpu: bool, step: int | None, names: ModuleList | None = None
) -> tuple[Recorded, Tree]:
    """Takes one trace through its steps and its tree to its profile."""
    try:
        trace = with_steps(with_operators_as_work(trace) if on_cpu and _is_cpu_only(trace) else trace)
        whole = build_tree(trace)
        tree = whole if step is None else build_tree(select_step(trace, step))
        profile = profile_of(tree)
    except TooDeepError as error:
        raise InputError(f"{trace.capture.path}: {error}") from error
    lost = None if trace.capture.platform == "CPU" else lost_work(whole, step) or cut_short(whole, step)
    others = tuple(warning for warning in tree.trace.capture.warnings if warning is not lost)
    profile = replace(profile, lost_work=lost, capture=replace(tree.trace.capture, warnings=others))
    if path := run.module_list:
        names = ModuleList(read_module_list(path), str(path))
    model = read_model_memory(path.parent) if path else {}
    profile = with_memory(with_names(profile, names) if names else profile, tree, model, is_one_step=step is not None)
    return Recorded([profile]), tree


def _checked(recordings: list[Profile]) -> list[Profile]:
    """Checks a side's repeats, and drops a recording that was given twice, since it would hide how runs drift."""
    distinct: dict[tuple[int, bytes], Profile] = {}
    twice = []
    for profile in recordings:
        _check_repeat(profile, recordings[0])
        if distinct.setdefault((profile.ledger.total, profile.steps.duration.tobytes()), profile) is not profile:
            twice.append(RepeatGivenTwice(profile.capture.path))
    first, *others = distinct.values()
    return [replace(first, capture=replace(first.capture, warnings=(*first.capture.warnings, *twice))), *others]


def _check_repeat(repeat: Profile, first: Profile) -> None:
    """Refuses a repeat that was recorded in another way, since the difference would pass for noise or a change."""
    for what, values in {
        "device": (repeat.capture.device, first.capture.device),
        "profiler options": (repeat.capture.options, first.capture.options),
        "step markers": (repeat.has_steps, first.has_steps),
    }.items():
        if values[0] != values[1]:
            raise InputError(f"{repeat.capture.path}: not a repeat of {first.capture.path}: it differs in its {what}")
