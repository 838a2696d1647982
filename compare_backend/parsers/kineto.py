"""Makes a `Trace` from PyTorch's Kineto events: CUDA, ROCm or CPU only, with old or new category names."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from compare_backend.model.columns import find, group, inverse, pick, used_ids
from compare_backend.model.errors import InputError
from compare_backend.model.intervals import Intervals
from compare_backend.model.trace import (
    NEVER,
    Allocations,
    Capture,
    DeviceWork,
    HostSpans,
    Kind,
    Messages,
    Role,
    Trace,
    map_text,
)
from compare_backend.parsers.chrome.events import (
    FRAME_CATEGORY,
    OPERATOR_CATEGORIES,
    MemoryEvents,
    Spans,
    process_of,
)
from compare_backend.parsers.chrome.flows import pair_flows
from compare_backend.parsers.chrome.host_spans import host_spans, outermost_first
from compare_backend.parsers.chrome.messages import read_stated
from compare_backend.parsers.chrome.reader import ChromeTrace, header_value, rank_in_header
from compare_backend.parsers.chrome.values import id_text
from compare_backend.parsers.collectives import numbered, tensor_size
from compare_backend.parsers.finishing.assembly import Draft, assemble, left_out
from compare_backend.parsers.names.gpu_kernels import around_launches, collective_ranges, described
from compare_backend.parsers.notices import UnknownCategories

_RUNTIME = (
    *("cuda_runtime", "cuda_driver", "runtime", "mtia_runtime"),
    *("xpu_runtime", "xpu_driver", "privateuse1_runtime", "privateuse1_driver"),
)
_KERNELS = ("kernel", "mtia_ccp_events")
_COPIES = ("gpu_memcpy", "gpu_memset", "memcpy", "memset")
_NOT_WORK = ("gpu_user_annotation", "overhead", "trace", "collective_comm")
_WAIT_CATEGORY = re.compile(r"\w+_(sync|event)")  # cuda_sync, xpu_sync, cuda_event, ...
_LAUNCH_FLOWS = ("ac2g", "async", "async_gpu", "async_cpu_to_gpu")
_DEVICE_WAIT = re.compile(r"event_(wait|record)|wait_event|record_event")


def parse_kineto(trace: ChromeTrace, flow_category: str = "") -> Trace:
    spans, strings = trace.spans, trace.text.values()
    in_runtime = trace.among(spans.category, *_RUNTIME)
    legacy = map_text(strings, spans.track, lambda track: process_of(track) == "CPU functions", bool)
    on_host = in_runtime | legacy | trace.among(spans.category, *OPERATOR_CATEGORIES, "user_annotation", FRAME_CATEGORY)
    on_device = trace.among(spans.category, *_KERNELS, *_COPIES)
    if not on_host.any() and not on_device.any():
        raise InputError(f"{trace.path}: not a profiler trace: it holds no PyTorch or Ascend operators or kernels")
    not_work = trace.among(spans.category, *_NOT_WORK) | map_text(
        strings, spans.category, _WAIT_CATEGORY.fullmatch, bool
    )
    unknown = ~(on_host | on_device | not_work)
    waits = trace.among(spans.category, "mtia_ccp_events") & map_text(strings, spans.name, _DEVICE_WAIT.search, bool)

    calls, device = spans.take(on_host), spans.take(on_device & ~waits)
    host = host_spans(trace, calls, in_runtime[on_host])
    work, messages = _device_work(trace, device, calls, host, flow_category)
    memory = trace.memory.take((trace.memory.device >= 0) == bool(len(work)))
    draft = Draft(trace.text, host, work, allocations=_allocations(memory), messages=messages, frames=trace.frames)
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
    opening_order = calls.external_id
    del calls, device  # sorting needs their room
    overheads = spans.take(trace.among(spans.category, "overhead") & (spans.duration > 0))
    assembled = assemble(draft, capture, opening_order)
    return replace(assembled, overheads=Intervals.union(overheads.start, overheads.start + overheads.duration))


def _device_work(
    trace: ChromeTrace, device: Spans, calls: Spans, host: HostSpans, flow_category: str
) -> tuple[DeviceWork, Messages]:
    launch = _launches(trace, device, calls, host, flow_category)
    recorded = calls.correlation[calls.correlation >= 0]
    # Older kernels say nothing of their message, but the operator that records it lies around their launch.
    recording = around_launches(host, calls.message > 0, launch)
    stated = np.where(device.message > 0, device.message, pick(calls.message, recording, 0))
    rows = np.flatnonzero(stated)
    collective = np.zeros(len(device), np.int32)
    collective[rows] = read_stated(stated[rows], trace.text)[1]
    work = DeviceWork.of(
        len(device),
        start=device.start,
        end=device.start + device.duration,
        duration=device.duration,
        kind=np.where(trace.among(device.category, *_COPIES), Kind.COPY, Kind.COMPUTE),
        name=device.name,
        stream=device.track,
        launch=launch,
        collective=collective,
        queued_before=(launch < 0) & (device.correlation >= 0) & (device.correlation < _lowest(recorded)),
    )
    work = described(work, host, trace.text)
    chosen = work.kind == Kind.COMMUNICATION
    messages = read_stated(stated[chosen], trace.text)[0]
    size = np.where(messages.size >= 0, messages.size, _size_by_range(host, launch[chosen], trace.text.values()))
    return replace(work, message=numbered(chosen)), replace(messages, size=size)


def _size_by_range(host: HostSpans, launches: np.ndarray, strings: list[str]) -> np.ndarray:
    """The bytes of the tensor that the `nccl:` range around each launch was given."""
    ranges = collective_ranges(host, launches, strings)
    shapes, dtypes = pick(host.shapes, ranges, 0), pick(host.dtypes, ranges, 0)
    inputs, first = group(shapes, dtypes)
    return np.array([tensor_size(strings[shapes[row]], strings[dtypes[row]]) for row in first], np.int64)[inputs]


def _lowest(correlations: np.ndarray) -> int:
    return int(correlations.min()) if len(correlations) else -1


def _launches(trace: ChromeTrace, device: Spans, calls: Spans, host: HostSpans, flow_category: str) -> np.ndarray:
    """Finds the host call that launched each piece of work: by correlation, else by flow, else by external id."""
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
    if np.diff(np.sort(correlation)).all():
        return first
    order = np.lexsort((np.concatenate([start, device.start]), np.concatenate([correlation, device.correlation])))
    last_call = np.maximum.accumulate(np.where(order < len(start), np.arange(len(order)), -1))
    before = pick(order, last_call[inverse(order)[len(start) :]])
    return np.where((first >= 0) & (pick(correlation, before) == device.correlation), before, first)


def _allocations(events: MemoryEvents) -> Allocations:
    """Pairs allocations with their releases. A release is the next event at the same address and device."""
    events = events.take(np.lexsort((events.size, events.time, events.address, events.device)))
    same_block = (events.address[1:] == events.address[:-1]) & (events.device[1:] == events.device[:-1])
    release = np.full(len(events), NEVER)
    release[:-1] = np.where(same_block & (events.size[1:] < 0), events.time[1:], NEVER)
    stated = {name: getattr(events, name) for name in ("time", "size", "device", "address", "reserved")}
    every = Allocations.of(
        len(events), release=release, requested=events.time, thread=events.track, total=events.allocated, **stated
    )
    return every.take(events.size > 0)


def _peak_allocated(events: MemoryEvents) -> int | None:
    """The most memory that was ever allocated. Each event states the total after it, so a release is added back."""
    known = events.allocated >= 0
    return int((events.allocated - np.minimum(events.size, 0))[known].max()) if known.any() else None


def _device_name(trace: ChromeTrace, device: Spans) -> str:
    strings = trace.text.values()
    properties: Any = header_value(trace.header, "deviceProperties")
    listed = [entry for entry in properties if isinstance(entry, dict)] if isinstance(properties, list) else []
    used = {process_of(strings[track]) for track in used_ids(device.track)}
    listed.sort(key=lambda entry: id_text(entry.get("id")) not in used)
    return str(listed[0].get("name") or "GPU") if listed else "GPU"
