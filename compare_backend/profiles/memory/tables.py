"""What is kept of one recording's memory. Sizes are bytes, and text is an id in the list that goes with the tables."""

from __future__ import annotations

from dataclasses import field
from enum import IntEnum

import numpy as np

from compare_backend.model.columns import Columns, column, text_column
from compare_backend.model.frozen import Frozen


class StepPass(IntEnum):
    """The part of a step in which memory was allocated."""

    UNKNOWN = 0
    FORWARD = 1
    RECOMPUTATION = 2  # a forward call that activation checkpointing repeats
    BACKWARD = 3
    OPTIMIZER = 4


class Purpose(IntEnum):
    """What memory is used for."""

    UNKNOWN = 0
    BEFORE_RECORDING = 1  # it was there already, so its owner was not seen
    WEIGHTS = 2
    GRADIENTS = 3
    OPTIMIZER_STATE = 4
    ACTIVATIONS = 5
    TEMPORARIES = 6  # the backward pass or the optimizer frees them before it ends
    EARLIER_STEPS = 7  # activations that outlived their step


class MemoryOwners(Columns):
    """The memory that is alive at the peak, summed by who allocated it. The sizes sum to the peak."""

    size: np.ndarray = column(np.int64)
    tensors: np.ndarray = column(np.int64)  # how many allocations make up the size
    growth: np.ndarray = column(np.int64)  # what it gains in a step, if the run's memory grows
    frame: np.ndarray = text_column()  # the innermost module, as the trace calls it: `nn.Module: Linear_3`
    operator: np.ndarray = text_column()
    file: np.ndarray = text_column()  # of the user's innermost Python frame, without its folder
    line: np.ndarray = column(np.int64)
    function: np.ndarray = text_column()
    callee: np.ndarray = text_column()  # the library's function that allocated for that frame; only in a snapshot
    step_pass: np.ndarray = column(np.int8)
    purpose: np.ndarray = column(np.int8)


class LargestTensors(Columns):
    """The largest allocations that are alive at the peak, largest first."""

    size: np.ndarray = column(np.int64)
    owner: np.ndarray = column(np.int32)  # a row of `MemoryOwners`


class MemoryCurve(Columns):
    """Allocated memory over a typical step, or over a snapshot's history, thinned so that it keeps its extremes."""

    position: np.ndarray = column(np.float64)  # from 0 at the start to 1 at the end
    allocated: np.ndarray = column(np.int64)


class MemoryTotals(Columns):
    """A recording's memory as a whole, in one row; none if it has no allocations. -1 is unknown."""

    peak: np.ndarray = column(np.int64)
    reserved: np.ndarray = column(np.int64)  # the most that the allocator took from the device; 0 on a CPU
    step_pass: np.ndarray = column(np.int8)  # in which the peak falls
    growth: np.ndarray = column(np.int64, -1)  # a step
    # What the model held before the recording began, which only `record()` knows. A CPU's peak does not include it.
    weights: np.ndarray = column(np.int64, -1)
    gradients: np.ndarray = column(np.int64, -1)
    optimizer_state: np.ndarray = column(np.int64, -1)
    # The rest is only for a CPU. First, the least that those three can be, as the trace itself reveals.
    inferred_weights: np.ndarray = column(np.int64, -1)
    inferred_gradients: np.ndarray = column(np.int64, -1)
    inferred_optimizer_state: np.ndarray = column(np.int64, -1)
    optimizer: np.ndarray = text_column()
    unsized_update: np.ndarray = text_column()  # an optimizer that may keep more state, with its in-place operators
    copies_weights: np.ndarray = column(np.bool_)  # after the optimizer's step, as for a moving average
    possible_weights: np.ndarray = column(np.int64, -1)  # if no two layers share theirs; it needs shapes
    frozen_layers: np.ndarray = column(np.int64)  # how many more layers a pass calls than it has gradients
    layer_outputs: np.ndarray = column(np.int64)  # what the layers allocate in a pass


class FailedAllocation(Frozen):
    """The last request that a snapshot's allocator could not meet."""

    requested: int
    device_free: int | None
    allocated: int
    reserved: int
    owners: MemoryOwners  # of what was allocated at that moment


class MemoryUse(Frozen):
    """One recording's tables with their text."""

    text: np.ndarray
    totals: MemoryTotals
    owners: MemoryOwners
    tensors: LargestTensors = field(default_factory=LargestTensors.of)
    curve: MemoryCurve = field(default_factory=MemoryCurve.of)
    on_cpu: bool = False
    is_snapshot: bool = False
    failed: FailedAllocation | None = None
