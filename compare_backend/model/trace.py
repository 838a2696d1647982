"""Declares `Trace`, the tables into which every capture is read, whatever its format and whoever made the chip."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import field
from enum import IntEnum
from typing import Any

import numpy as np

from compare_backend.model.columns import Columns, column, pick, text_column, used_ids
from compare_backend.model.frozen import Frozen
from compare_backend.model.intervals import Intervals
from compare_backend.model.notice import Notice
from compare_backend.model.operands import Scalar
from compare_backend.model.shapes import Dims

NEVER = -1  # the release time of memory that outlived the capture


class Role(IntEnum):
    """What a host span is. Of two spans with the same times, the lower role encloses the higher."""

    STEP = 0
    ANNOTATION = 1  # a label around operators; never their parent in the tree
    MODULE = 2
    OPTIMIZER = 3  # an annotation that counts as a module
    AUTOGRAD = 4  # the engine running one backward node
    OPERATOR = 5
    RUNTIME = 6  # a call into the device's runtime or driver
    LAUNCH = 7  # only the instant of a launch is known


class Activity(IntEnum):
    """What the host is doing in a span. Such spans can lie in one another, as a copy does in data loading."""

    OTHER = 0
    LAUNCH = 1
    GRAPH_LAUNCH = 2
    SYNCHRONISATION = 3
    COPY = 4
    ALLOCATOR = 5
    COMPILATION = 6
    DATA_LOADING = 7
    CAPTURE_BEGIN = 8  # from here to the capture's end, launches go into a graph and nothing runs
    CAPTURE_END = 9
    GARBAGE_COLLECTION = 10


class Kind(IntEnum):
    """What a piece of device work does. Memsets count as copies."""

    COMPUTE = 0
    COMMUNICATION = 1
    COPY = 2


class Unit(IntEnum):
    """Where a kernel ran, if the capture says."""

    UNKNOWN = 0
    MATRIX = 1
    VECTOR = 2
    OTHER = 3  # an on-chip CPU or a fixed-function unit


class Phase(IntEnum):
    """What a serving engine did in a step."""

    NONE = 0
    DECODE = 1
    PREFILL = 2
    MIXED = 3


class HostSpans(Columns):
    """What ran on the host: steps, modules, operators and runtime calls. Sorted by start, then outermost first."""

    start: np.ndarray = column(np.int64)
    end: np.ndarray = column(np.int64)
    thread: np.ndarray = column(np.int32)  # the text id of its name; spans nest only within one thread
    role: np.ndarray = column(np.int8)  # a `Role`
    name: np.ndarray = text_column()  # a step is `ProfilerStep#3`, and a module `nn.Module: Linear_0`
    shapes: np.ndarray = text_column()  # of the inputs, as `[[8, 64], [64]]` or, on Ascend, `8,64;64`
    dtypes: np.ndarray = text_column()
    stack: np.ndarray = text_column()
    sequence: np.ndarray = column(np.int64, -1)  # autograd's number, shared by an operator and its backward node
    forward_thread: np.ndarray = column(np.int32)  # non-zero on backward nodes; PyTorch's own thread number
    forward: np.ndarray = column(np.int64, -1)  # on a backward node, the forward span that the capture links to it
    strides: np.ndarray = text_column()
    scalars: np.ndarray = text_column()
    activity: np.ndarray = column(np.int8)
    expects_work: np.ndarray = column(np.bool_)  # a launch that the device must have answered
    kernel: np.ndarray = text_column()  # the kernel that a launch asked for, where the launch itself says
    unlisted: np.ndarray = column(np.bool_)  # one of the few calls that are read of a runtime, so in no list of calls
    renumbered: np.ndarray = column(np.bool_)  # a module frame whose number does not tell which instance it is


class Frames(Columns):
    """Calls of Python functions, in no order."""

    start: np.ndarray = column(np.int64)
    end: np.ndarray = column(np.int64)
    name: np.ndarray = text_column()
    track: np.ndarray = text_column()  # the thread


class DeviceWork(Columns):
    """Kernels, collectives, copies and memsets, sorted by start."""

    start: np.ndarray = column(np.int64)
    end: np.ndarray = column(np.int64)
    duration: np.ndarray = column(np.int64)  # end - start, except for a CPU operator, whose children take their share
    kind: np.ndarray = column(np.int8)  # a `Kind`
    name: np.ndarray = text_column()
    stream: np.ndarray = text_column()
    launch: np.ndarray = column(np.int64, -1)  # a host span
    replayed: np.ndarray = column(np.bool_)
    queued_before: np.ndarray = column(np.bool_)  # launched before recording began
    mistimed: np.ndarray = column(np.bool_)  # its duration counts, but its place in time cannot be right
    step_number: np.ndarray = column(np.int64, -1)  # as the capture states it, for work without a launch
    type: np.ndarray = text_column()  # the kernel's family
    label: np.ndarray = text_column()  # what to match it by in another run: its type where names hold counters
    core: np.ndarray = text_column()
    unit: np.ndarray = column(np.int8)
    shapes: np.ndarray = text_column()
    task_id: np.ndarray = column(np.int64, -1)
    task_type: np.ndarray = text_column()
    collective: np.ndarray = text_column()  # allreduce, allgather, ...
    group: np.ndarray = text_column()  # a collective's process group
    fused_compute: np.ndarray = column(np.int64)  # the two parts of a kernel that both multiplies and communicates
    fused_communication: np.ndarray = column(np.int64)
    peripheral: np.ndarray = column(np.bool_)  # the end-to-end time does not reach out to it
    dtypes: np.ndarray = text_column()  # of the inputs, like `shapes` and `formats`
    formats: np.ndarray = text_column()  # memory layouts with `;` between them: ND, NC1HWC0, FRACTAL_Z, ...
    output_shapes: np.ndarray = text_column()
    reduced_float32: np.ndarray = column(np.bool_)  # known to multiply float32 in a faster, shorter format
    message: np.ndarray = column(np.int32, -1)  # a collective's row of `Trace.messages`


class Messages(Columns):
    """What is recorded about collectives; -1 where nothing is. Cutting a trace leaves this table whole.

    One collective has the same group and serial on every rank. Without a serial, it has the same place among the
    collectives of its group and kind that its step launched.
    """

    size: np.ndarray = column(np.int64, -1)  # bytes of the tensor that was handed over, or of the result if larger
    group: np.ndarray = text_column()
    group_size: np.ndarray = column(np.int64, -1)
    serial: np.ndarray = column(np.int64, -1)
    wait: np.ndarray = column(np.int64, -1)  # the vendor's own split of the duration; the two need not add up to it
    transit: np.ndarray = column(np.int64, -1)
    link_bytes: np.ndarray = column(np.int64, -1)  # what went over the links; over `link_time`, their GB/s
    link_time: np.ndarray = column(np.int64, -1)  # summed over links that work side by side


class CollectiveTasks(Columns):
    """The pieces of collectives, sorted by start. Their time is already in the collectives'."""

    start: np.ndarray = column(np.int64)
    end: np.ndarray = column(np.int64)
    name: np.ndarray = text_column()
    work: np.ndarray = column(np.int64, -1)
    plane: np.ndarray = column(np.int64)  # planes of one group run side by side
    waits: np.ndarray = column(np.bool_)  # waiting for another rank, not moving data


class Allocations(Columns):
    """The blocks of memory that were allocated, each with when it was freed."""

    time: np.ndarray = column(np.int64)
    release: np.ndarray = column(np.int64, NEVER)
    size: np.ndarray = column(np.int64)  # bytes
    name: np.ndarray = text_column()  # empty: that of the operator
    requested: np.ndarray = column(np.int64)  # when the host asked, which is earlier if a queue lies between
    thread: np.ndarray = column(np.int32, -1)
    device: np.ndarray = column(np.int32)
    address: np.ndarray = column(np.int64, -1)
    total: np.ndarray = column(np.int64, -1)  # all that PyTorch's allocator had handed out afterwards; -1: not its own
    reserved: np.ndarray = column(np.int64)  # all that it had taken from the device

    @property
    def held(self) -> np.ndarray:
        """How long each block was held; 0 if it was never freed."""
        return np.where(self.release == NEVER, 0, self.release - self.time)


class Steps(Columns):
    """The iterations of the run, as the host saw them."""

    number: np.ndarray = column(np.int64)
    start: np.ndarray = column(np.int64)
    end: np.ndarray = column(np.int64)
    phase: np.ndarray = column(np.int8)
    requests: np.ndarray = column(np.int64, -1)  # a serving step's batch, where stated
    tokens: np.ndarray = column(np.int64, -1)
    context: np.ndarray = column(np.int64, -1)  # the tokens that attention reads, cached ones included
    recording: np.ndarray = column(np.int32)  # which of a rank's files it is from; it never lasts into the next
    unmarked: np.ndarray = column(np.bool_)  # a whole file without markers, which may hold several iterations


class Capture(Frozen):
    """What is known about a trace as a whole."""

    path: str
    platform: str  # GPU, NPU or CPU
    device: str
    rank: int | None = None
    world_size: int | None = None
    options: dict[str, Any] = field(default_factory=dict)  # the profiler's, where the capture shows them
    peak_reserved_bytes: int = 0
    bandwidths: dict[str, float] = field(default_factory=dict)  # GB/s by transport
    group_roles: dict[str, str] = field(default_factory=dict)  # process group -> tp, pp, dp, ...
    merged_steps: int = 0  # how many steps were recorded, if they are now treated as one
    peak_allocated_bytes: int | None = None
    matrix_cores: int | None = None  # with the clock, what the peak of a chip with many variants follows from
    clock_mhz: float | None = None
    warnings: tuple[Notice, ...] = ()


class Trace(Frozen):
    """One rank's recording: what the host did, what the device ran, and the links between the two."""

    capture: Capture
    text: np.ndarray  # of str
    host: HostSpans
    work: DeviceWork
    tasks: CollectiveTasks
    allocations: Allocations
    steps: Steps
    busy_until: int | None = None  # of one step cut out of a capture: where it ends, if after its last kernel
    dims: Mapping[int, Dims] = field(default_factory=dict)  # the numbers behind each id of shapes or strides
    # These two have an entry for each argument, so they line up with `dims` as far as the first list of tensors.
    dtypes: Mapping[int, tuple[str, ...]] = field(default_factory=dict)  # keys of ELEMENT_BYTES, or empty
    scalars: Mapping[int, tuple[Scalar, ...]] = field(default_factory=dict)
    messages: Messages = field(default_factory=Messages.of)
    frames: Frames = field(default_factory=Frames.of)  # the user's own, and the long ones of libraries
    overheads: Intervals = field(default_factory=Intervals.none)  # the profiler's own work, and lazy loading

    def asked_at(self) -> np.ndarray:
        """When each piece of work was launched; where no launch is recorded, when it began."""
        return np.where(self.work.launch >= 0, pick(self.host.start, self.work.launch), self.work.start)

    def map_text(self, ids: np.ndarray, function: Callable[[str], Any], dtype: type) -> np.ndarray:
        return map_text(self.text, ids, function, dtype)


def map_text(text: np.ndarray | list[str], ids: np.ndarray, function: Callable[[str], Any], dtype: type) -> np.ndarray:
    """`function` of each row's text, called once per distinct string."""
    results: np.ndarray = np.zeros(len(text), dtype)
    for used in used_ids(ids).tolist():
        results[used] = function(text[used])
    return results.take(ids)
