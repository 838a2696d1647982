"""The tables of a profile. Times are nanoseconds, and text is an id in `Profile.text`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import field
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from compare_backend.model.columns import Columns, column, pick, sum_by, text_column, used_ids
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.shapes import Dims
from compare_backend.model.trace import Capture, Kind, map_text
from compare_backend.model.unprofiled import UnprofiledSteps
from compare_backend.profiles.memory.tables import LargestTensors, MemoryCurve, MemoryOwners, MemoryTotals
from compare_backend.trees.ledger import Ledger
from compare_backend.trees.modules import NO_MODULE


class Placement(IntEnum):
    """How a piece of work got its module, or how a module came to be in the tree."""

    RECORDED = 0
    RANGE = 1  # the user's range stands for a module
    BORROWED = 2  # from its partner in another run
    INFERRED = 3  # from what repeats


class IdleCause(IntEnum):
    """What the host was doing while the device ran nothing."""

    DATA_LOADING = 0
    COMPILATION = 1
    SYNCHRONISATION = 2
    COPY = 3
    ALLOCATOR = 4
    LAUNCHING = 5  # the host is in operators, and too slow to keep the queue filled
    PYTHON = 6  # the host is between operators
    QUEUED = 7  # the next kernel had been launched
    UNRECORDED = 8  # the capture does not show the host
    GARBAGE_COLLECTION = 9
    OTHER_THREAD = 10  # it holds the GIL
    CPU_OPERATOR = 11  # an operator that computes on the host
    BLOCKING_LAUNCH = 12  # a launch that returns only once its kernel has run


class ModuleTree(Columns):
    """The model's modules, parents first. A module has a row for each caller. Row 0 is `[ NO MODULE ]`."""

    frame: np.ndarray = text_column()  # `nn.Module: Linear_3`
    parent: np.ndarray = column(np.int64, -1)
    dotted: np.ndarray = text_column()  # `blocks.0.mlp.fc2`
    named: np.ndarray = column(np.bool_)  # whether `dotted` is known; the root's is empty
    stack: np.ndarray = text_column()  # the Python frames around its first call
    forward_calls: np.ndarray = column(np.int64)
    backward_calls: np.ndarray = column(np.int64)
    recomputed: np.ndarray = column(np.bool_)
    routed: np.ndarray = column(np.bool_)  # called by routing, as an expert is
    instances: np.ndarray = column(np.int64, 1)  # how many routed siblings it stands for
    placement: np.ndarray = column(np.int8)


class Sites(Columns):
    """The call sites of device work. A *site* is one kernel, launched by one operator, in one module and pass.

    Kernels that agree in all these facts share a row, in whichever step they ran, and `Costs` has their times. Every
    sheet and finding about modules, operators or kernels is a sum over sites.
    """

    module: np.ndarray = column(np.int32)
    placement: np.ndarray = column(np.int8)
    backward: np.ndarray = column(np.bool_)
    operator: np.ndarray = text_column()  # the outermost operator within the module, or else the launching call
    shapes: np.ndarray = text_column()
    dtypes: np.ndarray = text_column()
    top_operator: np.ndarray = text_column()  # the outermost operator, whatever the module
    leaf: np.ndarray = text_column()  # the innermost operator; empty if there is none
    leaf_shapes: np.ndarray = text_column()
    kernel: np.ndarray = text_column()
    label: np.ndarray = text_column()  # what to match the kernel by in another run
    type: np.ndarray = text_column()  # the kernel's family; this and the next two are as in a trace's `DeviceWork`
    core: np.ndarray = text_column()
    unit: np.ndarray = column(np.int8)
    kernel_shapes: np.ndarray = text_column()  # its own; or its operator's, where kernels have no record of their own
    kind: np.ndarray = column(np.int8)
    collective: np.ndarray = text_column()
    replayed: np.ndarray = column(np.bool_)
    compiled: np.ndarray = column(np.bool_)  # launched by compiled code, which calls no modules
    longest: np.ndarray = column(np.int64)  # of its kernels in the whole capture
    shortest: np.ndarray = column(np.int64)
    counted: np.ndarray = text_column()  # the operator whose call it is part of, in terms that all vendors share
    workload: np.ndarray = column(np.int32, -1)
    begins: np.ndarray = column(np.bool_)  # each of its kernels is the first of a call of its workload
    layout: np.ndarray = text_column()  # of a matrix operation's inputs, with `;` between them
    source: np.ndarray = text_column()  # the user's innermost Python frame around its launch, or its forward operator


class Workloads(Columns):
    """A *workload* is an operator with particular shapes and element types, such as one size of matmul.

    The figures are those of one call, and 0 where they are unknown.
    """

    operator: np.ndarray = text_column()
    shapes: np.ndarray = text_column()
    dtypes: np.ndarray = text_column()
    work_kind: np.ndarray = column(np.int8)
    is_kernel: np.ndarray = column(np.bool_)  # one kernel with its own shapes stands for the operator
    size: np.ndarray = text_column()  # in `dims`, a matrix operation's `Problem.size`
    flops: np.ndarray = column(np.float64)
    bytes: np.ndarray = column(np.float64)
    dtype: np.ndarray = text_column()  # the one that it computes in
    reduced_float32: np.ndarray = column(np.bool_)
    calls: np.ndarray = column(np.int64)  # 0 for a repeat's rows
    median: np.ndarray = column(np.float64)  # the device time of its median call


class Costs(Columns):
    """The time that each site took in each step.

    Where the order of kernels may be needed to find their modules, each kernel has a row of its own.
    """

    step: np.ndarray = column(np.int32, -1)  # -1: outside every step
    site: np.ndarray = column(np.int32)
    position: np.ndarray = column(np.int32, -1)  # of a single kernel, in the order of its launching step
    kernels: np.ndarray = column(np.int32)
    calls: np.ndarray = column(np.int32)  # of the site's operator, counted at their first kernel
    device: np.ndarray = column(np.int64)  # as recorded
    busy: np.ndarray = column(np.int64)  # less the time for which a kernel's predecessor on its stream still ran
    wall: np.ndarray = column(np.float64)  # its share of the step: work that runs at once divides that time equally


class Idle(Columns):
    """The time in which the device ran nothing, by what the host did meanwhile."""

    step: np.ndarray = column(np.int32)
    cause: np.ndarray = column(np.int8)
    module: np.ndarray = column(np.int32)
    label: np.ndarray = text_column()  # the user's innermost range
    asker: np.ndarray = text_column()  # of a synchronisation or a copy, the operator that asked for it
    source: np.ndarray = text_column()  # the user's innermost Python frame, except while launching
    wall: np.ndarray = column(np.int64)
    host: np.ndarray = column(np.int64)  # what the host spent in the calls of this cause, be the device idle or not


class HostTimes(Columns):
    """The host's time in each step, call by call, on the threads that feed the device.

    The column `wall` sums to the device's idle time.
    """

    step: np.ndarray = column(np.int32)
    cause: np.ndarray = column(np.int8)
    caller: np.ndarray = text_column()  # the innermost of the user's Python frames, ranges and the optimizer
    outer: np.ndarray = text_column()  # the one of those around the caller
    call: np.ndarray = text_column()  # the outermost operator or a runtime call; empty for the caller's own Python
    before: np.ndarray = text_column()  # with neither of those two, the call or kernel that follows
    source: np.ndarray = text_column()  # the user's innermost Python frame
    asker: np.ndarray = text_column()  # as in `Idle`
    frame: np.ndarray = text_column()  # the innermost frame of a library; this and the next two only for long stretches
    label: np.ndarray = text_column()  # as in `Idle`
    module: np.ndarray = column(np.int32)
    calls: np.ndarray = column(np.int32)
    own: np.ndarray = column(np.int64)  # the host's time, without that of other rows
    wall: np.ndarray = column(np.int64)  # the time for which the device ran nothing meanwhile


class StepTimes(Columns):
    """Each step's duration, and what is known about it. A capture without steps has one row, numbered -1."""

    number: np.ndarray = column(np.int64, -1)
    recording: np.ndarray = column(np.int32)  # 0, or which repeat it is from
    duration: np.ndarray = column(np.int64)
    typical: np.ndarray = column(np.bool_)  # not warm-up, empty or cut short at an end of the recording
    warm_up: np.ndarray = column(np.bool_)
    guessed: np.ndarray = column(np.bool_)  # from what repeats, for lack of a marker
    unsure: np.ndarray = column(np.bool_)  # guessed, with nothing to show that it is an iteration and not a layer
    cycle: np.ndarray = column(np.int32)  # which of its recording's files it is from
    unmarked: np.ndarray = column(np.bool_)  # a whole file, which may hold several iterations
    pause_before: np.ndarray = column(np.int64)  # since the step numbered one lower; it is in no step
    launches: np.ndarray = column(np.int64)
    synchronisations: np.ndarray = column(np.int64)
    graph_holes: np.ndarray = column(np.int64, -1)  # time in which a launched graph ran nothing; -1: not recorded
    phase: np.ndarray = column(np.int8)
    requests: np.ndarray = column(np.int64, -1)
    tokens: np.ndarray = column(np.int64, -1)
    context: np.ndarray = column(np.int64, -1)


class OperatorCalls(Columns):
    """How often each module called each of its outermost operators, even those that launch nothing."""

    module: np.ndarray = column(np.int32)
    backward: np.ndarray = column(np.bool_)
    name: np.ndarray = text_column()
    shapes: np.ndarray = text_column()
    calls: np.ndarray = column(np.int64)


class TopOperators(Columns):
    """The calls and allocations of each outermost operator. The unnamed row has the allocations outside them."""

    name: np.ndarray = text_column()
    calls: np.ndarray = column(np.int64)
    allocations: np.ndarray = column(np.int64)
    allocated: np.ndarray = column(np.int64)  # bytes
    held: np.ndarray = column(np.int64)


class HostCalls(Columns):
    """Every operator, range and runtime call over the whole capture, by name and by caller."""

    name: np.ndarray = text_column()
    caller: np.ndarray = text_column()
    calls: np.ndarray = column(np.int64)
    total: np.ndarray = column(np.int64)
    own: np.ndarray = column(np.int64)


class TaskTotals(Columns):
    """The summed times of the tasks, such as waits and copies, that make up each kind of collective."""

    collective: np.ndarray = text_column()
    name: np.ndarray = text_column()
    calls: np.ndarray = column(np.int64)
    total: np.ndarray = column(np.int64)
    longest: np.ndarray = column(np.int64)
    shortest: np.ndarray = column(np.int64)


class Collectives(Columns):
    """Every collective, in order of launch. -1 is unknown; the recorded facts are as in a trace's `Messages`."""

    step: np.ndarray = column(np.int32, -1)
    collective: np.ndarray = text_column()
    group: np.ndarray = text_column()
    serial: np.ndarray = column(np.int64, -1)
    end: np.ndarray = column(np.int64, -1)
    duration: np.ndarray = column(np.int64)
    size: np.ndarray = column(np.int64, -1)
    wait: np.ndarray = column(np.int64, -1)  # these two are the vendor's, or else come from matching the ranks
    transfer: np.ndarray = column(np.int64, -1)
    link_bytes: np.ndarray = column(np.int64, -1)
    link_time: np.ndarray = column(np.int64, -1)


class GraphNodes(Columns):
    """The launches that went into a graph while it was captured, in order. They ran nothing."""

    graph: np.ndarray = column(np.int32)
    module: np.ndarray = column(np.int32)
    backward: np.ndarray = column(np.bool_)
    operator: np.ndarray = text_column()
    calls: np.ndarray = column(np.int32)
    kernel: np.ndarray = text_column()  # where the launch names it


class PossibleModules(Columns):
    """Each row says that a site may contain work of a module other than its own.

    A kernel that was fused from several modules has a row for each of them. A kernel that could not be placed has a row
    for each module that it may belong to.
    """

    site: np.ndarray = column(np.int32)
    module: np.ndarray = column(np.int32)


class Profile(Frozen):
    """One side of a comparison, reduced to tables.

    If the side was recorded several times, `steps` and the tables that refer to steps cover every recording. The totals
    over the whole capture are those of the first.
    """

    capture: Capture
    ledger: Ledger
    text: np.ndarray  # of str
    dims: Mapping[int, Dims]  # the numbers behind each text id of shapes
    modules: ModuleTree
    sites: Sites
    workloads: Workloads
    costs: Costs
    idle: Idle
    steps: StepTimes
    operator_calls: OperatorCalls
    top_operators: TopOperators
    host_calls: HostCalls
    tasks: TaskTotals
    collectives: Collectives
    has_model: bool  # more modules than the optimizer, which is recorded even without Python frames
    has_operators: bool
    lost_work: Notice | None = None
    warm_up: int = 0  # the set-up and the warm-up steps; of a cold start, its one-off work
    cold_start: bool = False
    layers: int | None = None  # how many were inferred
    graphs: GraphNodes = field(default_factory=GraphNodes.of)
    claims: PossibleModules = field(default_factory=PossibleModules.of)  # named as saved profiles name it
    memory_totals: MemoryTotals = field(default_factory=MemoryTotals.of)
    memory_owners: MemoryOwners = field(default_factory=MemoryOwners.of)
    largest_tensors: LargestTensors = field(default_factory=LargestTensors.of)
    memory_curve: MemoryCurve = field(default_factory=MemoryCurve.of)
    host_times: HostTimes = field(default_factory=HostTimes.of)
    unprofiled: tuple[UnprofiledSteps, ...] = ()  # one for each process that was also timed without the profiler

    @property
    def has_steps(self) -> bool:
        return bool(self.steps.number[0] >= 0)

    @property
    def is_one_pass(self) -> bool:
        """Whether a capture without steps is known to hold one pass: no outermost module is called twice."""
        modules = self.modules
        outermost = modules.forward_calls[(modules.parent < 0) & (modules.placement == Placement.RECORDED)][1:]
        return self.has_model and not self.capture.merged_steps and outermost.max(initial=0) == 1

    @property
    def has_ranges(self) -> bool:
        return bool((self.modules.placement == Placement.RANGE).any())

    @property
    def recordings(self) -> int:
        return int(self.steps.recording[-1]) + 1

    @property
    def recorded_steps(self) -> int:
        """How many steps the first recording has, even if they are now treated as one."""
        return int(((self.steps.number >= 0) & (self.steps.recording == 0)).sum()) or self.capture.merged_steps

    @property
    def judged_steps(self) -> int:
        """How many of the first recording's steps the verdict uses; at least 1."""
        return max(int(self.steps.typical[self.steps.recording == 0].sum()), 1)

    @property
    def captured_steps(self) -> int:
        """The judged steps and the warm-up steps. A sum over the whole capture is divided by this."""
        return max(int((self.steps.typical | self.steps.warm_up)[self.steps.recording == 0].sum()), 1)

    @cached_property
    def captured(self) -> Costs:
        """The costs of the first recording, which are what the sheets sum."""
        return (
            self.costs.take(pick(self.steps.recording, self.costs.step, 0) == 0) if self.recordings > 1 else self.costs
        )

    @cached_property
    def site_device(self) -> np.ndarray:
        """Each site's device time over the whole first recording."""
        return sum_by(self.captured.site, self.captured.device, len(self.sites))

    @cached_property
    def site_kernels(self) -> np.ndarray:
        """Each site's number of kernels over the whole first recording."""
        return sum_by(self.captured.site, self.captured.kernels, len(self.sites))

    @cached_property
    def device_wall(self) -> np.ndarray:
        """Per step, the time in which compute work or a copy runs."""
        return self.by_step(self.costs.wall, self.sites.kind != Kind.COMMUNICATION)

    @cached_property
    def idle_wall(self) -> np.ndarray:
        return sum_by(self.idle.step, self.idle.wall, len(self.steps))

    @cached_property
    def call_names(self) -> np.ndarray:
        """The text ids of the names of everything that the host called."""
        named = (
            self.host_calls.name,
            self.top_operators.name,
            self.operator_calls.name,
            self.sites.operator,
            self.sites.leaf,
            self.sites.top_operator,
        )
        used = used_ids(*named)
        return used[used > 0]

    @property
    def module_share(self) -> float:
        """The share of device time that is in some module."""
        return float(self.site_device[self.sites.module != NO_MODULE].sum() / max(self.site_device.sum(), 1))

    def by_step(self, values: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Sum a column of `costs` in each step, over the sites that the mask `sites` selects."""
        return np.bincount(self.costs.step + 1, values * sites[self.costs.site], len(self.steps) + 1)[1:]

    def map_text(self, ids: np.ndarray, function: Callable[[str], Any], dtype: type) -> np.ndarray:
        return map_text(self.text, ids, function, dtype)
