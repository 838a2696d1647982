"""A rank's captures -> their profiles."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from compare_backend.findings.fitness.notices import RepeatGivenTwice
from compare_backend.model.errors import InputError
from compare_backend.model.progress import Progress
from compare_backend.model.trace import Trace
from compare_backend.parsers.read import decode, interpret, read_trace
from compare_backend.parsers.side_files.json_files import read_model_memory, read_module_list
from compare_backend.parsers.side_files.step_times import read_step_times
from compare_backend.parsers.source import Source
from compare_backend.parsers.workers import Reading, worker_pool
from compare_backend.pipeline.options import Options
from compare_backend.pipeline.runs import Run
from compare_backend.pipeline.saved.file import Recorded, load_rank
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

_WORTH_A_PROCESS_BYTES = 8 << 20  # decoding this much takes about as long as starting one


@dataclass(frozen=True)
class SideFiles:
    """What one side has of one rank."""

    run: Run
    repeats: tuple[Run, ...] = ()
    module_source: Run | None = None
    step: int | None = None
    step_times: tuple[Path, ...] = ()  # of the run and of its repeats


@dataclass(frozen=True)
class RunLoader:
    options: Options
    jobs: int
    progress: Progress

    def sides(
        self, sides: Sequence[SideFiles], dumped: Sequence[ModuleList | None]
    ) -> list[tuple[Recorded, Tree | None]]:
        """One side or both, each with the tree of its first recording unless that was saved as a profile."""
        saved = {place: _saved(side.run, side.step) for place, side in enumerate(sides) if not side.run.source}
        sources = {place: side.run.source for place, side in enumerate(sides) if side.run.source}
        traces = dict(zip(sources, self._traces(list(sources.values())), strict=True))
        # Where no run has a device, the CPU stands in.
        on_cpu = all(map(_is_cpu_only, traces.values())) and all(
            one.profiles[0].capture.platform == "CPU" for one in saved.values()
        )
        traces = {place: _in_steps(trace, on_cpu) for place, trace in traces.items()}
        read = []
        for place, side in enumerate(sides):
            tree = None
            if place in traces:
                profile, tree = _reduced(traces[place], side.step, _module_list(side.run) or dumped[place])
                profile = _with_memory(profile, tree, side.run, side.step)
            first = saved.get(place) or Recorded([profile])
            repeats = [one for run in side.repeats for one in self._recorded(run, on_cpu, side.step).profiles]
            module_source = (
                self._recorded(side.module_source, on_cpu, None).profiles[0]
                if side.module_source
                else first.module_source
            )
            own, *others = _checked([*first.profiles, *repeats])
            own = replace(own, unprofiled=(*own.unprofiled, *map(read_step_times, side.step_times)))
            read.append((Recorded([own, *others], module_source), tree))
        return _in_like_steps(read) if len(read) > 1 and all(side.step is None for side in sides) else read

    def _recorded(self, run: Run, on_cpu: bool, step: int | None) -> Recorded:
        if run.source is None:
            return _saved(run, step)
        profile, tree = _reduced(_in_steps(self._traces([run.source])[0], on_cpu), step, _module_list(run))
        return Recorded([_with_memory(profile, tree, run, step)])

    def _traces(self, sources: Sequence[Source]) -> list[Trace]:
        jobs = min(self.jobs, max(sum(source.weight for source in sources) // _WORTH_A_PROCESS_BYTES, 1))
        # The pool closes first, which ends the threads that feed it.
        with ThreadPoolExecutor(2) as feeders, worker_pool(jobs) as pool:
            reading = Reading(pool, jobs, self.progress, self.options.force, self.options.gpu_flow_cat)
            if jobs == 1:
                return [read_trace(source, reading) for source in sources]
            decoded = list(feeders.map(lambda source: decode(source, reading), sources))
        return [interpret(source, decoded.pop(0), reading) for source in sources]


def _in_like_steps(sides: list[tuple[Recorded, Tree | None]]) -> list[tuple[Recorded, Tree | None]]:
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


def _in_steps(trace: Trace, on_cpu: bool) -> Trace:
    return with_steps(with_operators_as_work(trace) if on_cpu and _is_cpu_only(trace) else trace)


def _module_list(run: Run) -> ModuleList | None:
    return ModuleList(read_module_list(path), str(path)) if (path := run.module_list) else None


def _with_memory(profile: Profile, tree: Tree, run: Run, step: int | None) -> Profile:
    model = read_model_memory(path.parent) if (path := run.module_list) else {}
    return with_memory(profile, tree, model, is_one_step=step is not None)


def _reduced(trace: Trace, step: int | None, names: ModuleList | None) -> tuple[Profile, Tree]:
    whole = build_tree(trace)
    tree = whole if step is None else build_tree(select_step(trace, step))
    lost = None if trace.capture.platform == "CPU" else lost_work(whole, step) or cut_short(whole, step)
    others = tuple(warning for warning in tree.trace.capture.warnings if warning is not lost)
    profile = replace(profile_of(tree), lost_work=lost, capture=replace(tree.trace.capture, warnings=others))
    return with_names(profile, names) if names else profile, tree


def _checked(recordings: list[Profile]) -> list[Profile]:
    """Without copies, which would pass for proof that the host does not drift."""
    distinct: dict[tuple[int, bytes], Profile] = {}
    twice = []
    for profile in recordings:
        _check_repeat(profile, recordings[0])
        if distinct.setdefault((profile.ledger.total, profile.steps.duration.tobytes()), profile) is not profile:
            twice.append(RepeatGivenTwice(profile.capture.path))
    first, *others = distinct.values()
    return [replace(first, capture=replace(first.capture, warnings=(*first.capture.warnings, *twice))), *others]


def _check_repeat(repeat: Profile, first: Profile) -> None:
    """Anything else would pass for noise, or for a change."""
    for what, values in {
        "device": (repeat.capture.device, first.capture.device),
        "profiler options": (repeat.capture.options, first.capture.options),
        "step markers": (repeat.has_steps, first.has_steps),
    }.items():
        if values[0] != values[1]:
            raise InputError(f"{repeat.capture.path}: not a repeat of {first.capture.path}: it differs in its {what}")
