"""Tells from a host call's name whether it launches, waits, copies, allocates, compiles or loads data."""

import re
from dataclasses import replace
from functools import lru_cache

import numpy as np

from compare_backend.model.columns import pick
from compare_backend.model.trace import Activity, HostSpans, Role, map_text

# The first that matches holds.
_RUNTIME = {
    Activity.CAPTURE_BEGIN: "BeginCapture|CaptureBegin",
    Activity.CAPTURE_END: "EndCapture|CaptureEnd",
    Activity.GRAPH_LAUNCH: "GraphLaunch|aclmdl(RI)?Execute|EnqueueCommandBuffer|CommandBufferEnqueue",
    Activity.COMPILATION: r"(?<!acl)opCompile|ModuleLoad|LibraryLoad|Module Loading|Program(Build|Link)|ModuleCreate",
    Activity.LAUNCH: r"Launch\w*Kernel|KernelLaunch|^(cuda|cu|hip)Launch(Grid\w*|ByPtr|_\w+)?$",
    Activity.SYNCHRONISATION: r"Synchronize|QueueFinish|^(ur|pi)EventsWait|^urEventWait",
    Activity.COPY: r"Mem(cpy|set|oryCopy|oryFill|Prefetch)|USMFill",
    Activity.ALLOCATOR: r"Malloc|Alloc|Free|Host(Unr|R)egister|Mem(Create|Release|Map|Unmap|SetAccess|AddressReserve)",
}
_FRAMEWORK = {
    Activity.DATA_LOADING: r"enumerate\(DataLoader\)|enumerate\(DataPipe\)|.*\.(train|val|test)_(dataloader_)?next$",
    Activity.COMPILATION: r".*\(dynamo_timed\)$|(entire_frame|backend|inductor)_compile$|_compile\.compile_inner",
    Activity.COPY: "acl_memcpy",
}


def runtime_activity(name: str) -> Activity:
    return next((activity for activity, words in _RUNTIME.items() if re.search(words, name)), Activity.OTHER)


@lru_cache(maxsize=4096)
def is_telling_ascend_call(name: str) -> bool:
    """Whether a call of Ascend's runtime is worth keeping, because it can explain idle time or a replay."""
    api = name.removeprefix("AscendCL@")
    return api.startswith(("aclrt", "aclmdl", "opCompile")) and runtime_activity(api) > Activity.LAUNCH


def _framework_activity(name: str) -> Activity:
    return next((activity for activity, words in _FRAMEWORK.items() if re.match(words, name)), Activity.OTHER)


def with_activities(host: HostSpans, strings: list[str]) -> HostSpans:
    """Fill in each sorted span's activity, and whether device work should follow from it.

    Only kernel and graph launches expect work, since a copy or a memset of nothing has none.
    """
    in_runtime = host.role == Role.RUNTIME
    activity = np.full(len(host), Activity.LAUNCH, np.int8)
    for rows, by_name in ((in_runtime, runtime_activity), (host.role < Role.RUNTIME, _framework_activity)):
        activity[rows] = map_text(strings, host.name[rows], by_name, np.int8)
    launches = np.flatnonzero(np.isin(activity, (Activity.LAUNCH, Activity.GRAPH_LAUNCH)))
    expects_work = np.zeros(len(host), bool)
    expects_work[launches] = ~in_capture(activity, launches)
    return replace(host, activity=activity, expects_work=expects_work)


def in_capture(activity: np.ndarray, launches: np.ndarray) -> np.ndarray:
    """Flag the launches that were recorded into a graph rather than run.

    All threads count, since a backward pass is captured from another thread, and a recording may begin or end inside a
    capture.
    """
    marks = np.flatnonzero(np.isin(activity, (Activity.CAPTURE_BEGIN, Activity.CAPTURE_END)))
    following = np.searchsorted(marks, launches)
    kinds = np.append(activity[marks], Activity.OTHER)
    return (pick(kinds, following - 1) == Activity.CAPTURE_BEGIN) | (kinds[following] == Activity.CAPTURE_END)
