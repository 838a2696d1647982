"""PyTorch's Kineto traces: CUDA, ROCm and CPU-only, with old and new category names."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from compare_backend.model.columns import find, inverse, pick
from compare_backend.model.errors import InputError
from compare_backend.model.nesting import covering, nest
from compare_backend.model.trace import (
    NEVER,
    Activity,
    Allocations,
    Capture,
    DeviceWork,
    HostSpans,
    Kind,
    Role,
    Trace,
    map_text,
)
from compare_backend.parsers.assembly import Draft, assemble, left_out
from compare_backend.parsers.chrome.events import (
    FRAME_CATEGORY,
    OPERATOR_CATEGORIES,
    MemoryEvents,
    Spans,
    id_text,
    process_of,
)
from compare_backend.parsers.chrome.flows import pair_flows
from compare_backend.parsers.chrome.host_spans import host_spans, outermost_first
from compare_backend.parsers.chrome.reader import ChromeTrace, header_value
from compare_backend.parsers.collectives import collective_kind
from compare_backend.parsers.host_activities import runtime_activity
from compare_backend.parsers.notices import UnknownCategories

_RUNTIME = (
    *("cuda_runtime", "cuda_driver", "runtime", "mtia_runtime"),
    *("xpu_runtime", "xpu_driver", "privateuse1_runtime", "privateuse1_driver"),
)
_KERNELS = ("kernel", "mtia_ccp_events")
_COPIES = ("gpu_memcpy", "gpu_memset", "memcpy", "memset")
_NOT_WORK = ("gpu_user_annotation", "cuda_sync", "cuda_event", "overhead", "trace", "collective_comm")
_LAUNCH_FLOWS = ("ac2g", "async", "async_gpu", "async_cpu_to_gpu")
_COLLECTIVE_KERNEL = re.compile(r"(void )?(\w+::)*(nccl|rccl|msccl)", re.IGNORECASE)
_DEVICE_WAIT = re.compile(r"event_(wait|record)|wait_event|record_event")


def parse_kineto(trace: ChromeTrace, flow_category: str = "") -> Trace:
    spans, strings = trace.spans, trace.text.values()
    in_runtime = trace.among(spans.category, *_RUNTIME)
    legacy = map_text(strings, spans.track, lambda track: process_of(track) == "CPU functions", bool)
    on_host = in_runtime | legacy | trace.among(spans.category, *OPERATOR_CATEGORIES, "user_annotation", FRAME_CATEGORY)
    on_device = trace.among(spans.category, *_KERNELS, *_COPIES)
    if not on_host.any() and not on_device.any():
        raise InputError(f"{trace.path}: not a profiler trace: it holds no PyTorch or Ascend operators or kernels")
    unknown = ~(on_host | on_device | trace.among(spans.category, *_NOT_WORK))
    waits = trace.among(spans.category, "mtia_ccp_events") & map_text(strings, spans.name, _DEVICE_WAIT.search, bool)

    calls, device = spans.take(on_host), spans.take(on_device & ~waits)
    host = host_spans(trace, calls, in_runtime[on_host])
    work = _device_work(trace, device, calls, host, flow_category)
    memory = trace.memory.take((trace.memory.device >= 0) == bool(len(work)))
    draft = Draft(trace.text, host, work, allocations=_allocations(memory))
    draft.annotations_are_marked = bool(trace.among(calls.category, "user_annotation").any())
    draft.warnings = trace.warnings + left_out(
        UnknownCategories, spans.category[unknown], spans.duration[unknown], strings
    )
    rank, world_size = rank_in_header(trace.header)
    options = {
        "with_stack": trace.has_frames,
        "record_shapes": bool(host.shapes.any()),
        "profile_memory": len(trace.memory) > 0,
    }
    platform, name = ("GPU", _device_name(trace, device)) if len(work) else ("CPU", "CPU")
    peak = int(memory.reserved.max(initial=0))
    capture = Capture(
        str(trace.path), platform, name, rank, world_size, options, peak, peak_allocated_bytes=_peak_allocated(memory)
    )
    return assemble(draft, capture, calls.external_id)


def rank_in_header(header: str) -> tuple[int | None, int | None]:
    """The rank and the world size, where recorded."""
    info = header_value(header, "distributedInfo")
    stated = (id_text(info.get(key)) if isinstance(info, dict) else "" for key in ("rank", "world_size"))
    rank, world_size = (int(text) if re.fullmatch(r"\d{1,9}", text) else None for text in stated)
    return rank, world_size


def _device_work(trace: ChromeTrace, device: Spans, calls: Spans, host: HostSpans, flow_category: str) -> DeviceWork:
    text, strings = trace.text, trace.text.values()
    launch = _launches(trace, device, calls, host, flow_category)
    kind = np.where(map_text(strings, device.name, _COLLECTIVE_KERNEL.match, bool), Kind.COMMUNICATION, Kind.COMPUTE)
    kind[trace.among(device.category, *_COPIES)] = Kind.COPY
    recorded = calls.correlation[calls.correlation >= 0]
    work = DeviceWork.of(
        len(device),
        start=device.start,
        end=device.start + device.duration,
        duration=device.duration,
        kind=kind,
        name=device.name,
        label=map_text(strings, device.name, lambda name: text.id(_without_counter(name)), np.int32),
        type=map_text(strings, device.name, lambda name: text.id(_family(name)), np.int32),
        stream=device.track,
        launch=launch,
        replayed=map_text(strings, pick(host.name, launch, 0), runtime_activity, np.int8) == Activity.GRAPH_LAUNCH,
        queued_before=(launch < 0) & (device.correlation >= 0) & (device.correlation < _lowest(recorded)),
    )
    return replace(work, collective=_collectives(trace, device, calls, work))


def _lowest(correlations: np.ndarray) -> int:
    return int(correlations.min()) if len(correlations) else -1


def _launches(trace: ChromeTrace, device: Spans, calls: Spans, host: HostSpans, flow_category: str) -> np.ndarray:
    """By correlation, else by flow, else by external id."""
    runtime = outermost_first(calls, (host.role == Role.RUNTIME) & (calls.correlation >= 0))
    launch = pick(runtime, _by_correlation(calls.correlation[runtime], calls.start[runtime], device))
    if (launch >= 0).all():
        return launch
    callers = outermost_first(calls, host.role >= Role.AUTOGRAD)
    flows = pair_flows(trace, *([flow_category.lower()] if flow_category else _LAUNCH_FLOWS))
    by_flow = flows.sources_of(device.track, device.start, (calls.track[callers], calls.start[callers]))
    launch = np.where(launch >= 0, launch, pick(callers, by_flow))
    # Where the external id merely repeats the correlation, it names an unrelated operator by chance.
    trusted = (launch < 0) & (device.external_id > 0) & (device.external_id != device.correlation)
    operators = callers[host.role[callers] != Role.RUNTIME]
    by_id = pick(operators, find(calls.external_id[operators], device.external_id))
    trusted &= (pick(calls.start, by_id) <= device.start) & (device.correlation >= _lowest(calls.correlation[runtime]))
    return np.where(trusted, by_id, launch)


def _by_correlation(correlation: np.ndarray, start: np.ndarray, device: Spans) -> np.ndarray:
    """The call with each event's correlation. Where they repeat, as on MTIA, the last one before the event."""
    first = find(correlation, device.correlation)
    if len(np.unique(correlation)) == len(correlation):
        return first
    order = np.lexsort((np.concatenate([start, device.start]), np.concatenate([correlation, device.correlation])))
    last_call = np.maximum.accumulate(np.where(order < len(start), np.arange(len(order)), -1))
    before = pick(order, last_call[inverse(order)[len(start) :]])
    return np.where((first >= 0) & (pick(correlation, before) == device.correlation), before, first)


def _collectives(trace: ChromeTrace, device: Spans, calls: Spans, work: DeviceWork) -> np.ndarray:
    """The kind of each collective: from its arguments, else the `nccl:` range that launched it, else its name."""
    text, strings = trace.text, trace.text.values()
    rows = np.flatnonzero(work.kind == Kind.COMMUNICATION)
    ranges = calls.take(outermost_first(calls, map_text(strings, calls.name, re.compile("nccl:").match, bool)))
    launch = work.launch[rows]
    parent = nest(ranges.start, ranges.end, ranges.track)
    around = covering(
        ranges.start, ranges.end, ranges.track, parent, pick(calls.start, launch), pick(calls.track, launch, 0)
    )
    kinds = np.zeros(len(work), np.int32)
    kinds[rows] = text.id("nccl")
    for names in (device.name[rows], pick(ranges.name, around, 0), device.collective[rows]):
        found = map_text(strings, names, lambda name: text.id(collective_kind(name)), np.int32)
        kinds[rows] = np.where(found > 0, found, kinds[rows])
    return kinds


def _without_counter(name: str) -> str:
    return re.sub(r"_\d+(_\w*\d+de?\w*)?(\.kd)?$", "", name) if name.startswith("triton_") else name


def _family(name: str) -> str:
    """A kernel's name without its return type, namespaces, template arguments and parameters."""
    bare = _without_counter(name).removeprefix("void ").replace("(anonymous namespace)::", "")
    bare = re.sub(r"^std::enable_if<.*?>::type ", "", bare)
    return re.split("[<(]", bare)[0].strip().rpartition("::")[2] or name


def _allocations(events: MemoryEvents) -> Allocations:
    """An allocation lasts until the next event at its address on its device, if that frees it."""
    events = events.take(np.lexsort((events.size, events.time, events.address, events.device)))
    same_block = (events.address[1:] == events.address[:-1]) & (events.device[1:] == events.device[:-1])
    release = np.full(len(events), NEVER)
    release[:-1] = np.where(same_block & (events.size[1:] < 0), events.time[1:], NEVER)
    every = Allocations.of(
        len(events), time=events.time, release=release, size=events.size, requested=events.time, thread=events.track
    )
    return every.take(events.size > 0)


def _peak_allocated(events: MemoryEvents) -> int | None:
    """A total is the one after its event, so before a release it was higher by that much."""
    known = events.allocated >= 0
    return int((events.allocated - np.minimum(events.size, 0))[known].max()) if known.any() else None


def _device_name(trace: ChromeTrace, device: Spans) -> str:
    strings = trace.text.values()
    properties: Any = header_value(trace.header, "deviceProperties")
    listed = [entry for entry in properties if isinstance(entry, dict)] if isinstance(properties, list) else []
    used = {process_of(strings[track]) for track in np.unique(device.track)}
    listed.sort(key=lambda entry: id_text(entry.get("id")) not in used)
    return str(listed[0].get("name") or "GPU") if listed else "GPU"
