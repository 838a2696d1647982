"""Format 2 of a saved profile's recording, written out. `docs/profile_format.md` describes the file around it.

The names here are the stored ones, and never change within a format. If a field of `Profile` is renamed, its entry here
keeps its name and gains `field=`. Times are nanoseconds and sizes are bytes.
"""

from __future__ import annotations

from dataclasses import replace
from enum import IntEnum
from typing import Any, Literal

from msgspec import Struct

from compare_backend.model.columns import Columns
from compare_backend.model.frozen import Frozen
from compare_backend.model.problems import WorkKind
from compare_backend.model.trace import Kind, Phase, Unit
from compare_backend.profiles import profile
from compare_backend.profiles.memory import tables as memory


class StoredColumn(Frozen):
    """How one column is stored, and what its values may refer to."""

    type: Literal["integer", "number", "flag", "text", "row", "code"]  # text is a place in the recording's `text`
    table: str = ""  # for the type "row", the table that it points into
    optional: bool = False  # a row may be -1, for none
    codes: tuple[IntEnum, ...] = ()  # a code is a place in this list
    field: str = ""  # its name in the code, if that differs
    in_format_1: Any = None  # for a column that format 1 lacks, the value that says "not recorded"

    def new(self, in_format_1: Any) -> StoredColumn:
        """Mark a column as new in format 2, with the value that it gets when a file of format 1 is read."""
        return replace(self, in_format_1=in_format_1)


class StoredTable(Frozen):
    """How one table is stored. `kind` is its class in the code, and `field` its name in `Profile` if that differs."""

    kind: type[Columns]
    columns: dict[str, StoredColumn]
    field: str = ""
    is_new: bool = False  # format 1 lacks it, and an empty one says "not recorded"


def _codes(kind: type[IntEnum], names: str) -> StoredColumn:
    """A column that stores members of an enum by their place in `names`, so that the enum itself may be reordered."""
    return StoredColumn("code", codes=tuple(kind[name.upper()] for name in names.split()))


INTEGER, NUMBER, FLAG, TEXT = (
    StoredColumn("integer"),
    StoredColumn("number"),
    StoredColumn("flag"),
    StoredColumn("text"),
)
MODULE, SITE = StoredColumn("row", "modules"), StoredColumn("row", "sites")
STEP = StoredColumn("row", "steps", optional=True)
PLACEMENT = _codes(profile.Placement, "recorded range borrowed inferred")
CAUSE = _codes(
    profile.IdleCause,
    "data_loading compilation synchronisation copy allocator launching python queued unrecorded "
    "garbage_collection other_thread cpu_operator blocking_launch",
)
STEP_PASS = _codes(memory.StepPass, "unknown forward recomputation backward optimizer")

TABLES = {
    # One row for each place in the model, parents first. Row 0 stands for no module.
    "modules": StoredTable(
        profile.ModuleTree,
        {
            "frame": TEXT,  # as the trace calls it
            "parent": replace(MODULE, optional=True),
            "dotted": TEXT,
            "named": FLAG,  # whether the dotted name is known
            "stack": TEXT,
            "forward_calls": INTEGER,
            "backward_calls": INTEGER,
            "recomputed": FLAG,
            "routed": FLAG,
            "instances": INTEGER,
            "placement": PLACEMENT,
        },
    ),
    # One row for each kernel with the module, operator and shapes that it ran for.
    "sites": StoredTable(
        profile.Sites,
        {
            "module": MODULE,
            "placement": PLACEMENT,
            "backward": FLAG,
            "operator": TEXT,  # the module's outermost
            "shapes": TEXT,
            "dtypes": TEXT,
            "top_operator": TEXT,  # the outermost of all
            "leaf": TEXT,  # the innermost
            "leaf_shapes": TEXT,
            "kernel": TEXT,
            "label": TEXT,  # what the kernel is matched by in another run
            "type": TEXT,  # its family
            "core": TEXT,
            "unit": _codes(Unit, "unknown matrix vector other"),
            "kernel_shapes": TEXT,
            "kind": _codes(Kind, "compute communication copy"),
            "collective": TEXT,
            "replayed": FLAG,
            "compiled": FLAG,
            "longest": INTEGER,
            "shortest": INTEGER,
            "counted": TEXT,  # its operator, in terms that all vendors share
            "workload": StoredColumn("row", "workloads", optional=True),
            "begins": FLAG,  # it is the first kernel of a call of its workload
            "layout": TEXT,
            "source": TEXT.new(0),  # the user's Python frame
        },
    ),
    # One row for each operator with its shapes and types. Figures are those of one call.
    "workloads": StoredTable(
        profile.Workloads,
        {
            "operator": TEXT,
            "shapes": TEXT,
            "dtypes": TEXT,
            "work_kind": _codes(
                WorkKind, "other matmul convolution attention normalisation reduction elementwise copy cast"
            ),
            "is_kernel": FLAG,
            "size": TEXT,
            "flops": NUMBER,
            "bytes": NUMBER,
            "dtype": TEXT,
            "reduced_float32": FLAG,
            "calls": INTEGER,
            "median": NUMBER,
        },
    ),
    # What each site cost in each step.
    "costs": StoredTable(
        profile.Costs,
        {
            "step": STEP,
            "site": SITE,
            "position": INTEGER,  # if the row is one kernel, its place in the step; else -1
            "kernels": INTEGER,
            "calls": INTEGER,
            "device": INTEGER,  # as recorded
            "busy": INTEGER,  # less the time in which an earlier kernel of its stream still ran
            "wall": NUMBER,  # its share of the step
        },
    ),
    # The time in which the device ran nothing, by what the host did.
    "idle": StoredTable(
        profile.Idle,
        {
            "step": STEP,
            "cause": CAUSE,
            "module": MODULE,
            "label": TEXT,  # the user's range
            "asker": TEXT,  # the operator that asked for a synchronisation or a copy
            "source": TEXT.new(0),
            "wall": INTEGER,
            "host": INTEGER,  # the host's time in such calls, whether or not the device waited
        },
    ),
    # The host's time in each step, call by call.
    "host_times": StoredTable(
        profile.HostTimes,
        {
            "step": STEP,
            "cause": CAUSE,
            "caller": TEXT,  # the user's function or range
            "outer": TEXT,  # the caller's caller
            "call": TEXT,  # an operator or a runtime call
            "before": TEXT,  # with neither of those, what follows
            "source": TEXT,
            "asker": TEXT,
            "frame": TEXT,  # a library's Python frame
            "label": TEXT,
            "module": MODULE,
            "calls": INTEGER,
            "own": INTEGER,  # the host's time
            "wall": INTEGER,  # the device's wait
        },
        is_new=True,
    ),
    # A capture without steps has one, numbered -1. In the last three columns, -1 is unknown.
    "steps": StoredTable(
        profile.StepTimes,
        {
            "number": INTEGER,
            "recording": INTEGER,  # always 0
            "duration": INTEGER,
            "typical": FLAG,  # it is judged
            "warm_up": FLAG.new(False),
            "guessed": FLAG,  # it had no marker
            "unsure": FLAG.new(False),  # it may be a layer
            "cycle": INTEGER.new(0),  # which file it is from
            "unmarked": FLAG.new(False),  # it is a whole file
            "pause_before": INTEGER,
            "launches": INTEGER,
            "synchronisations": INTEGER,
            "graph_holes": INTEGER.new(-1),  # time in which a launched graph ran nothing
            "phase": _codes(Phase, "none decode prefill mixed"),
            "requests": INTEGER,
            "tokens": INTEGER,
            "context": INTEGER,
        },
    ),
    # The next four are sums over the whole capture.
    "operator_calls": StoredTable(
        profile.OperatorCalls, {"module": MODULE, "backward": FLAG, "name": TEXT, "shapes": TEXT, "calls": INTEGER}
    ),
    "top_operators": StoredTable(
        profile.TopOperators,
        {"name": TEXT, "calls": INTEGER, "allocations": INTEGER, "allocated": INTEGER, "held": INTEGER},
    ),
    "host_calls": StoredTable(
        profile.HostCalls, {"name": TEXT, "caller": TEXT, "calls": INTEGER, "total": INTEGER, "own": INTEGER}
    ),
    "tasks": StoredTable(
        profile.TaskTotals,
        {"collective": TEXT, "name": TEXT, "calls": INTEGER, "total": INTEGER, "longest": INTEGER, "shortest": INTEGER},
    ),
    # Every collective, in order of launch. -1 is unknown.
    "collectives": StoredTable(
        profile.Collectives,
        {
            "step": STEP,
            "collective": TEXT,
            "group": TEXT,
            "serial": INTEGER,
            "end": INTEGER,
            "duration": INTEGER,
            "size": INTEGER,
            "wait": INTEGER,
            "transfer": INTEGER,
            "link_bytes": INTEGER,
            "link_time": INTEGER,
        },
    ),
    # The launches that went into a graph while it was captured.
    "graphs": StoredTable(
        profile.GraphNodes,
        {"graph": INTEGER, "module": MODULE, "backward": FLAG, "operator": TEXT, "calls": INTEGER, "kernel": TEXT},
    ),
    # Further modules whose work a site's fused or unplaced kernel may hold.
    "claims": StoredTable(profile.PossibleModules, {"site": SITE, "module": MODULE}),
    # One row, or none if no allocations were recorded. -1 is unknown.
    "memory_totals": StoredTable(
        memory.MemoryTotals,
        {
            "peak": INTEGER,
            "reserved": INTEGER,
            "step_pass": STEP_PASS,  # in which the peak falls
            "growth": INTEGER,  # a step
            "weights": INTEGER,
            "gradients": INTEGER,
            "optimizer_state": INTEGER,
            # What a CPU's trace reveals of the memory that was allocated before it began.
            "inferred_weights": INTEGER,
            "inferred_gradients": INTEGER,
            "inferred_optimizer_state": INTEGER,
            "optimizer": TEXT,
            "unsized_update": TEXT,
            "copies_weights": FLAG,
            "possible_weights": INTEGER,
            "frozen_layers": INTEGER,
            "layer_outputs": INTEGER,
        },
        is_new=True,
    ),
    # What is alive at the peak. The sizes sum to it.
    "memory_owners": StoredTable(
        memory.MemoryOwners,
        {
            "size": INTEGER,
            "tensors": INTEGER,
            "growth": INTEGER,
            "frame": TEXT,  # the module
            "operator": TEXT,
            "file": TEXT,
            "line": INTEGER,
            "function": TEXT,
            "callee": TEXT,
            "step_pass": STEP_PASS,
            "purpose": _codes(
                memory.Purpose,
                "unknown before_recording weights gradients optimizer_state activations temporaries earlier_steps",
            ),
        },
        is_new=True,
    ),
    "largest_tensors": StoredTable(
        memory.LargestTensors, {"size": INTEGER, "owner": StoredColumn("row", "memory_owners")}, is_new=True
    ),
    # Allocated memory over a typical step, whose positions go from 0 to 1.
    "memory_curve": StoredTable(memory.MemoryCurve, {"position": NUMBER, "allocated": INTEGER}, is_new=True),
}


class StoredCapture(Struct, forbid_unknown_fields=True):
    platform: Literal["GPU", "NPU", "CPU"]
    device: str
    rank: int | None
    world_size: int | None
    options: dict[str, Any]  # the profiler's
    peak_reserved_bytes: int
    peak_allocated_bytes: int | None
    bandwidths: dict[str, float]  # GB/s by transport
    group_roles: dict[str, str]  # process group -> tp, pp, dp, ...
    merged_steps: int  # how many steps were recorded, if they are treated as one
    matrix_cores: int | None
    clock_mhz: float | None


class StoredLedger(Struct, forbid_unknown_fields=True):
    events: int
    total: int
    by_kind: dict[str, int]  # compute, communication, copy
    by_origin: dict[str, int]  # operator, graph_replay, outside_operators, no_launch_recorded
    queued_before_recording: int


class StoredUnprofiledSteps(Struct, forbid_unknown_fields=True):
    step_ns: tuple[int, ...]
    warm_up_ns: int
    round: str | None
    settings: dict[str, str]


class StoredFacts(Struct, forbid_unknown_fields=True):
    ledger: StoredLedger
    has_model: bool
    has_operators: bool
    layers: int | None  # how many were inferred
    warm_up: int
    cold_start: bool
    unprofiled: list[StoredUnprofiledSteps]  # one for each process that was timed without the profiler


class StoredRecording(Struct, forbid_unknown_fields=True):
    capture: StoredCapture
    facts: StoredFacts
    warnings: list[str]  # in words, which outlive the types that they were made from
    lost_work: str | None
    text: list[str]  # sorted, and so beginning with the empty string
    dims: dict[int, tuple[tuple[int, ...], ...]]  # the numbers behind each text that is a list of shapes
    tables: dict[str, dict[str, list[Any]]]  # as in TABLES
