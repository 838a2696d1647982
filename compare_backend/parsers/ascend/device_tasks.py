"""Decides which of an NPU's tasks are work, and fills in what is known about each, for the text and SQLite readers."""

from __future__ import annotations

import re
from dataclasses import replace
from enum import IntEnum

import numpy as np

from compare_backend.model.columns import Interner, members
from compare_backend.model.trace import CollectiveTasks, DeviceWork, Kind, Unit, map_text
from compare_backend.parsers.collectives import collective_kind

_NO_ID = 4294967295
_COPY = re.compile(r"MEMCPY(_ASYNC)?|MEMSET(_ASYNC)?|MemcopyAsync|SDMA(_SQE)?|PCIE_DMA(_SQE)?")
_CONTROL = re.compile(
    r"(EVENT|NOTIFY|PROFIL\w*|TASK|MODEL|STREAM|LABEL|REDUCE_ASYNC|PLACE|MEM|CAPTURE|WRITE|RDMA|FFTS|DAVID|END)"
    r"(_[A-Z0-9]+)*|\w+_SQE|Notify[ _](Wait|Record)|Write[ _]Value|Reduce[ _]Inline|RDMASend|Other|MAINTENANCE|NOP"
)
_KERNEL_TYPE = re.compile(
    r"KERNEL_\w+|(MIX_)?AI[CV](_SQE)?|AI_?(VECTOR_?)?(CORE|CPU)(_SQE)?|DSA(_SQE)?|STARS_COMMON|DVPP"
)
_NAMED_LIKE_TYPE = re.compile(r"[A-Z0-9]+(_[A-Z0-9]+)+")
_EXPERT_EXCHANGE = re.compile(r"MoeDistribute(Dispatch|Combine)")
_COLLECTIVE_HELPER = re.compile(r"(Aicpu|Aiv)Kernel$")
_CORES = {
    "KERNEL_AICORE": "AI_CORE",
    "KERNEL_AIVEC": "AI_VECTOR_CORE",
    "KERNEL_MIX_AIC": "MIX_AIC",
    "KERNEL_MIX_AIV": "MIX_AIV",
    "KERNEL_AICPU": "AI_CPU",
    "STARS_COMMON": "DSA_SQE",
}
_UNITS = {
    "AI_CORE": Unit.MATRIX,
    "MIX_AIC": Unit.MATRIX,
    "AI_VECTOR_CORE": Unit.VECTOR,
    "MIX_AIV": Unit.VECTOR,
    "AI_CPU": Unit.OTHER,
    "DSA_SQE": Unit.OTHER,
}


class TaskKind(IntEnum):
    UNKNOWN = 0
    KERNEL = 1
    COPY = 2
    CONTROL = 3


def id_or_none(ids: np.ndarray) -> np.ndarray:
    """Turn the largest 32-bit number, which some versions write for "no id", into -1."""
    return np.where(ids == _NO_ID, -1, ids)


def task_kinds(names: np.ndarray, types: np.ndarray, strings: list[str]) -> np.ndarray:
    """Classify each task. Only a known kind counts as a kernel, or each new kind of wait would be a slow kernel."""
    by_name = map_text(strings, names, _task_by_name, np.int8)
    by_type = map_text(strings, types, _task_by_type, np.int8)
    # Some versions type nearly everything `Other`, or nothing at all. There only kernels have small letters.
    untyped = map_text(strings, types, lambda name: name.lower() == "other", bool) | (not types.any())
    by_type[untyped & ~map_text(strings, names, _NAMED_LIKE_TYPE.fullmatch, bool)] = TaskKind.KERNEL
    by_type[map_text(strings, names, is_collective, bool)] = TaskKind.KERNEL
    return np.where(by_name != TaskKind.UNKNOWN, by_name, by_type)


def _task_by_name(name: str) -> TaskKind:
    return (
        TaskKind.COPY if _COPY.fullmatch(name) else TaskKind.CONTROL if _CONTROL.fullmatch(name) else TaskKind.UNKNOWN
    )


def _task_by_type(name: str) -> TaskKind:
    return TaskKind.KERNEL if _KERNEL_TYPE.fullmatch(name) else TaskKind.UNKNOWN


def is_collective(name: str) -> bool:
    """Whether a task is an HCCL collective. MindSpore puts scopes in front of the name."""
    return name.rpartition("/")[2].lower().startswith(("hcom", "hccl"))


def counted(work: DeviceWork) -> np.ndarray:
    """Flag the tasks that count as work.

    A copy counts only if its stream also computes or an operator asked for it, since the other copies are parts of
    collectives.
    """
    computing = np.isin(work.stream, work.stream[work.kind == Kind.COMPUTE])
    return (work.kind != Kind.COPY) | computing | (work.launch >= 0)


def describe(work: DeviceWork, mac_time: np.ndarray, text: Interner[str]) -> DeviceWork:
    """Fill in each task's kind, type and core, which a Level0 capture leaves out.

    `mac_time` is the time on the cube (matrix) unit, or NaN where it was not counted.
    """
    strings = text.values()
    helpers = map_text(strings, work.name, _helper_kind, object)
    helpers[map_text(strings, work.type, _EXPERT_EXCHANGE.search, bool)] = "alltoall"
    helping = (work.kind == Kind.COMPUTE) & helpers.astype(bool)
    kind = np.where(helping, Kind.COMMUNICATION, work.kind).astype(np.int8)
    collective = np.zeros(len(work), np.int32)
    ops = work.kind == Kind.COMMUNICATION
    collective[ops] = map_text(strings, work.name[ops], lambda name: text.id(collective_kind(name) or "hccl"), np.int32)
    collective[helping] = text.ids(helpers[helping])
    guessed_type = map_text(strings, work.name, lambda name: text.id(_type_by_name(name)), np.int32)
    types = np.where(work.type > 0, work.type, guessed_type)

    # Some versions call every kernel AI_CORE, and so do chips with one kind of core. Vector cores show neither is so.
    stated, by_task = (
        map_text(strings, ids, lambda name: text.id(_CORES.get(name, name)), np.int32)
        for ids in (work.core, work.task_type)
    )
    by_task[~np.isin(by_task, text.ids(_UNITS)) | (kind != Kind.COMPUTE)] = 0
    cube, vector = text.ids(["AI_CORE", "AI_VECTOR_CORE"])
    if vector not in by_task:
        by_task[by_task == cube] = 0
    core = np.where(stated > 0, stated, by_task)
    unit = map_text(text.values(), core, lambda name: _UNITS.get(name, Unit.UNKNOWN), np.int8)
    if vector not in core:
        unit[core == cube] = Unit.UNKNOWN
    unit[(unit == Unit.UNKNOWN) & (mac_time == 0) & (mac_time > 0).any()] = Unit.VECTOR
    unit[mac_time > 0] = Unit.MATRIX
    core[ops] = 0
    formats = map_text(strings, work.formats, lambda name: text.id(name.replace("FORMAT_", "")), np.int32)
    return replace(
        work, kind=kind, collective=collective, type=types, label=types, core=core, unit=unit, formats=formats
    )


def _helper_kind(name: str) -> str:
    """Return the kind of collective that a kernel helps to carry out, or "" if it really computes."""
    if _EXPERT_EXCHANGE.search(name.rpartition("/")[2]):
        return "alltoall"
    return "lccl" if name.lower() == "kernel_aivec" else "hccl kernel" if _COLLECTIVE_HELPER.search(name) else ""


def _type_by_name(name: str) -> str:
    """Guess a kernel's type from its name, such as `MatMulV2` from `aclnnMm_MatMulCommon_MatMulV2`."""
    bare = re.sub(r"-op\d+$", "", name.rpartition("/")[2])
    if is_collective(bare):
        return re.sub(r"_(_.*)$|(?<=_)[\d_]+$", lambda found: "_" if found[1] else "", bare)
    if bare.startswith("aclnn"):
        return bare.rpartition("_")[2]
    bare = re.sub(r"^trans_|[-_][\d_]+$", "", bare)
    return re.sub(r"(V\d)\d+$|(?<![V\d])\d+$", lambda found: found[1] or "", bare) or name


def fused_parts(counters: dict[str, np.ndarray], size: int) -> np.ndarray:
    """Return each kernel's computing time by its hardware counters. It is used if the kernel also communicates."""
    mac, load, vector = (np.nan_to_num(counters.get(key, np.zeros(size))) for key in ("mac", "load", "vector"))
    return np.rint(np.clip(np.maximum(mac, load) + vector, 0, 2.0**62)).astype(np.int64)


def with_fused_communication(work: DeviceWork, signal_ends: np.ndarray) -> DeviceWork:
    """Fill in how long each fused kernel communicates: between each pair of `C_CORE_SQE` tasks that end inside it."""
    ends = np.sort(signal_ends)
    first, last = np.searchsorted(ends, work.start, "right"), np.searchsorted(ends, work.end, "right")
    communication = np.zeros(len(work), np.int64)
    for row in np.flatnonzero(last - first >= 2).tolist():
        communication[row] = np.diff(ends[first[row] : last[row]])[::2].sum()
    return replace(work, fused_communication=communication)


def with_waits(tasks: CollectiveTasks, text: Interner[str]) -> CollectiveTasks:
    """Mark each `Notify_Wait` that waits for a peer. One that follows RDMA sends is the transfer itself."""
    send, wait = text.ids(["RDMASend", "Notify_Wait"])
    waits = tasks.name == wait
    for _, rows in members(tasks.plane):
        rows = rows[np.lexsort((tasks.end[rows], tasks.start[rows]))]
        names = np.concatenate([np.zeros(4, np.int32), tasks.name[rows]])
        before = [names[4 - back : len(names) - back] for back in (1, 2, 3, 4)]
        acknowledged = (before[1] == wait) & (before[2] == send) & (before[3] == send)
        waits[rows] &= ~((before[0] == send) & ((before[1] == send) | acknowledged))
    return replace(tasks, waits=waits)
