"""A rank's captures -> their profiles."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from compare_backend.model.errors import InputError
from compare_backend.model.progress import Progress
from compare_backend.model.trace import Trace
from compare_backend.parsers.read import decode, interpret, read_trace
from compare_backend.parsers.source import Source
from compare_backend.parsers.workers import Reading, worker_pool
from compare_backend.pipeline.options import Options
from compare_backend.profiles.naming import ModuleList, with_names
from compare_backend.profiles.profile import Profile
from compare_backend.profiles.reduction import profile_of
from compare_backend.trees.cpu import with_operators_as_work
from compare_backend.trees.iterations import with_steps
from compare_backend.trees.lost_work import lost_work
from compare_backend.trees.steps import select_step
from compare_backend.trees.tree import Tree, build_tree
from compare_backend.trees.typical_steps import in_steps_like

_WORTH_A_PROCESS_BYTES = 48 << 20  # decoding this much takes about as long as starting one


@dataclass(frozen=True)
class Recording:
    profile: Profile
    tree: Tree | None = None


def read_traces(sources: Sequence[Source], options: Options, jobs: int, progress: Progress) -> list[Trace]:
    jobs = min(jobs, max(sum(source.weight for source in sources) // _WORTH_A_PROCESS_BYTES, 1))
    # The pool closes first, which ends the threads that feed it.
    with ThreadPoolExecutor(len(sources)) as feeders, worker_pool(jobs) as pool:
        reading = Reading(pool, jobs, progress, options.force, options.gpu_flow_cat)
        if jobs == 1:
            return [read_trace(source, reading) for source in sources]
        decoded = list(feeders.map(lambda source: decode(source, reading), sources))
    return [interpret(source, decoded.pop(0), reading) for source in sources]


def is_cpu_only(trace: Trace) -> bool:
    return trace.capture.platform == "CPU" and not len(trace.work)


def in_steps(trace: Trace, on_cpu: bool) -> Trace:
    return with_steps(with_operators_as_work(trace) if on_cpu and is_cpu_only(trace) else trace)


def recording_of(trace: Trace, other: Trace | None, step: int | None, names: ModuleList | None) -> Recording:
    """`other` is the trace that it will be compared with, whose steps its own should be like."""
    trace = in_steps_like(trace, other) if other and step is None else trace
    whole = build_tree(trace)
    tree = whole if step is None else build_tree(select_step(trace, step))
    profile = replace(profile_of(tree), lost_work=None if trace.capture.platform == "CPU" else lost_work(whole))
    return Recording(with_names(profile, names) if names else profile, tree)


def check_repeat(repeat: Profile, first: Profile) -> None:
    """Anything else would pass for noise, or for a change."""
    for what, values in {
        "device": (repeat.capture.device, first.capture.device),
        "profiler options": (repeat.capture.options, first.capture.options),
        "step markers": (repeat.has_steps, first.has_steps),
    }.items():
        if values[0] != values[1]:
            raise InputError(f"{repeat.capture.path}: not a repeat of {first.capture.path}: it differs in its {what}")
