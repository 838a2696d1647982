"""Tells what a GPU kernel is from its name and its launch, whichever profiler recorded it."""

import re
from dataclasses import replace

import numpy as np

from compare_backend.model.columns import Interner, order_by, pick
from compare_backend.model.nesting import covering, nest
from compare_backend.model.trace import Activity, DeviceWork, HostSpans, Kind, map_text
from compare_backend.parsers.collectives import collective_kind
from compare_backend.parsers.names.host_activities import runtime_activity
from compare_backend.parsers.names.spellings import demangled

CHANGES_LAYOUT = re.compile(r"nchwToNhwc|nhwcToNchw|^batched_transpose")
_LIBRARY = re.compile(r"(\w+::)*(nccl|rccl|msccl|oneccl|nvshmem)", re.IGNORECASE)
_EXPERT_EXCHANGE = re.compile(
    r"(deep_ep|dpsk::ep::|4dpsk2ep|mori::|moeA2A).*(dispatch(?!_layout)|combine|notify|barrier)", re.IGNORECASE
)
_NAMED_COLLECTIVE = re.compile(r"all_?(reduce|gather)|reduce_?scatter|all_?to_?all", re.IGNORECASE)
# Ways of writing straight into other GPUs' memory. A kernel that names one and what it does with it is a collective.
_PEER_TRANSPORT = re.compile(r"multimem|lamport|direct_dcp", re.IGNORECASE)
_OVER_TRANSPORT = {"a2a": "alltoall", "gather": "allgather", "reduce": "allreduce"}
# Inductor names a kernel after the operators around it, and a fused matmul is mostly a matmul.
_COMPUTES_ANYWAY = re.compile(r"^triton_[a-z]{3}_|gemm|matmul", re.IGNORECASE)


def described(work: DeviceWork, host: HostSpans, text: Interner[str]) -> DeviceWork:
    """Fill in each kernel's demangled name, label, type and collective, and whether a graph replayed it."""
    work = replace(work, name=map_text(text.values(), work.name, lambda name: text.id(demangled(name)), np.int32))
    strings = text.values()
    by_name = map_text(strings, work.name, lambda name: text.id(_collective(name)), np.int32)
    by_name[work.kind == Kind.COPY] = 0
    rows = np.flatnonzero(by_name)
    ranges = collective_ranges(host, work.launch[rows], strings)
    for names in (pick(host.name, ranges, 0), work.collective[rows]):
        found = map_text(strings, names, lambda name: text.id(collective_kind(name)), np.int32)
        by_name[rows] = np.where(found > 0, found, by_name[rows])
    return replace(
        work,
        kind=np.where(by_name > 0, np.int8(Kind.COMMUNICATION), work.kind),
        collective=by_name,
        label=map_text(strings, work.name, lambda name: text.id(without_counter(name)), np.int32),
        type=map_text(strings, work.name, lambda name: text.id(_family(name)), np.int32),
        replayed=map_text(strings, pick(host.name, work.launch, 0), runtime_activity, np.int8) == Activity.GRAPH_LAUNCH,
    )


def around_launches(host: HostSpans, chosen: np.ndarray, launches: np.ndarray) -> np.ndarray:
    """Return the innermost of the chosen spans around each launch, or -1. `host` may be in any order."""
    rows = np.flatnonzero(chosen)
    rows = rows[order_by(host.start[rows], -host.end[rows])]
    spans = host.start[rows], host.end[rows], host.thread[rows]
    return pick(rows, covering(*spans, nest(*spans), pick(host.start, launches), pick(host.thread, launches, 0)))


def collective_ranges(host: HostSpans, launches: np.ndarray, strings: list[str]) -> np.ndarray:
    """Return PyTorch's `nccl:` range around each launch, or -1."""
    return around_launches(host, map_text(strings, host.name, re.compile("nccl:").match, bool), launches)


def is_named_backward(kernel: str) -> bool:
    """Whether a kernel's name puts it in the backward pass.

    Inductor's names do not count, because its forward kernels also prepare for the backward pass and say so.
    """
    return not kernel.startswith("triton_") and bool(
        re.search(r"backward|bwd|bprop|fmha_cutlassB|(?<!wino)grad", kernel, re.I)
    )


def is_named_norm(kernel: str) -> bool:
    return bool(re.search(r"(layer|rms)_?norm", kernel, re.IGNORECASE))


def _collective(name: str) -> str:
    """Return the kind of collective that a kernel's name shows, or "" for a kernel that computes."""
    qualified = _qualified(name)
    if _LIBRARY.match(qualified):
        return collective_kind(name.replace("(anonymous namespace)::", "")) or "nccl"
    if _EXPERT_EXCHANGE.search(qualified):
        return "alltoall"
    if "cross_device_reduce" in qualified:
        return "reducescatter" if "reduce_scatter" in qualified else "allreduce"
    if _COMPUTES_ANYWAY.search(qualified):
        return ""
    if named := _NAMED_COLLECTIVE.search(qualified):
        return collective_kind(named[0])
    kinds = (kind for word, kind in _OVER_TRANSPORT.items() if word in qualified.lower())
    return next(kinds, "") if _PEER_TRANSPORT.search(qualified) else ""


def without_counter(name: str) -> str:
    """Drop the number that Inductor appends to its kernels, which changes whenever the graph does."""
    return re.sub(r"_\d+(_\w*\d+de?\w*)?(\.kd)?$", "", name) if name.startswith("triton_") else name


def _qualified(name: str) -> str:
    """Return a kernel's name without its return type, template arguments and parameters."""
    bare = without_counter(name).removeprefix("void ").replace("(anonymous namespace)::", "")
    bare = re.sub(r"^std::enable_if<.*?>::type ", "", bare)
    return re.split("[<(]", bare)[0].strip()


def _family(name: str) -> str:
    return _qualified(name).rpartition("::")[2] or name
