"""The stored format of a run folder's `diagnosis/`, which `record()` writes and `run_folder.py` reads.

`facts.json` is a `StepFacts`. Renaming a field here, or reordering those of an `array_like` struct, changes the file.
"""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import Literal

from msgspec import Struct

from compare_backend.accuracy.checks.hidden_errors import RowError
from compare_backend.accuracy.tensors import Tensor
from compare_backend.model.frozen import Frozen

FOLDER = "diagnosis"
FACTS = "facts.json"
UPDATED_WEIGHTS = "updated_weights.safetensors"
APPLIED_GRADIENTS = "applied_gradients.safetensors"
LOGITS = "logits.safetensors"
LATE_CALLS = "late_calls.safetensors"
STORED_CALLS = 32  # of one module; later calls leave only a sketch

Setting = bool | float | list[float | None] | None  # JSON has no infinity
Unchecked = Literal["random", "other batch", "no result", "loop not owned"]


class OwnError(Struct, array_like=True):
    """The error of one tensor that a module made from the reference run's inputs, so that none of it is inherited.

    The reference is the base in isolation, and the eager run when compiled code is checked.
    """

    module: str
    number: int
    role: Literal["input", "output", "output gradient", "input gradient", "gradient"]
    slot: str
    owner: str  # whose code made it
    reference: str  # the reference's name
    dtypes: tuple[str, str]  # the reference's, and its own
    error: float | None  # relative; None if it has no size, as for a NaN
    gain: float  # the part of the error that only rescales the reference
    size: float  # the reference's root mean square
    spread: float | None = None  # of a gradient: its relative error in the L1 norm, which a few elements cannot rule
    rows: list[int] = []  # where few rows hold nearly all of the error, those rows
    ordinary_error: float | None = None  # in the forward pass, as in `Metrics`
    worst_row: RowError | None = None


class LogitSums(Struct):
    """The sums over positions from which KL divergence, top-1 agreement and perplexity are computed."""

    positions: int = 0
    divergence: float | None = 0.0  # KL(base || comparison) in nats; None if it is not finite
    agreeing: int = 0  # positions with the same likeliest token
    predicted: int = 0  # positions whose next token is known
    base_loss: float | None = 0.0  # its negative log-probability there
    comparison_loss: float | None = 0.0


class LayerWeights(Struct, array_like=True):
    """How a module stores its matrices."""

    bytes: int  # a shared tensor counts for the first module that holds it
    shape: tuple[int, ...]  # of the largest
    size: float = 0.0  # its root mean square; 0 if it is stored as codes, whose scales are unknown
    rounding: float | None = 0.0  # the relative error that its grid of values implies; None if the codes are packed
    activations: Literal["", "token", "tensor"] = ""  # if it rounds its input to 8 bits too, what shares one scale


class Isolation(Struct):
    """What was measured by running each module on the base's inputs."""

    base: int  # the `fingerprint` of the run whose tensors were put in place
    errors: list[OwnError]
    effects: dict[str, float] = {}
    logits: LogitSums | None = None  # over every position of every batch, where both models were in memory


class CompiledCheck(Struct):
    """The errors of compiled code against the same code run eagerly, or why they could not be measured."""

    errors: list[OwnError] = []
    unchecked: Unchecked | None = None


class ParameterGroup(Struct):
    """One of the optimizer's parameter groups."""

    optimizer: str
    settings: dict[str, Setting]
    parameters: list[str]


class OuterCall(Struct, array_like=True):
    """A call from the user's loop, such as the one for a generated token."""

    module: str
    integers: dict[str, tuple[int, int]]  # slot -> checksum and last dimension, for its integer arguments
    top: list[int]  # for each sequence, the last position's likeliest token; empty without logits
    newest: list[int] = []  # for each sequence, the last token that went in
    targets: list[int] = []  # for each stored row of logits, the token that follows in the text, or -1


class StepFacts(Struct):
    """All that the recording noted about the stored step, apart from its tensors."""

    max_elements: int | None = None
    training: list[str] = []  # modules in training mode
    draws: dict[str, int] = {}  # module -> checksum of the generators' state before its own code first drew from them
    holders: dict[str, list[str]] = {}  # parameter -> the modules that share it
    sharded_weights: list[str] = []  # only this rank's part is stored
    sharded_updates: list[str] = []
    ranks: int = 1
    step: int = 0  # which step of the run this is
    update_step: int | None = None  # if this step moved no weight, the later one whose update is stored
    overflowed: bool = False  # a GradScaler's gradients were not finite, so none are stored
    groups: list[ParameterGroup] = []
    outer_calls: list[OuterCall] = []
    weights: dict[str, LayerWeights] = {}  # by module
    weight_bytes: int = 0  # of all parameters and buffers
    isolation: Isolation | None = None
    compiled: CompiledCheck | None = None


class LateCalls(Frozen):
    """Sketches of the tensors of calls after the first `STORED_CALLS`, in execution order.

    A sketch is 16 numbers from which the relative error between two runs can be estimated.
    """

    series: list[tuple[str, str, str, str]]  # module, role, slot, owner
    index: Tensor  # a row per sketch: its series, the call's number, the outer call's position
    sketches: Tensor


class RecordedStep(Frozen):
    """The contents of `diagnosis/` that are not compared as ordinary pairs of tensors."""

    facts: StepFacts
    updated_weights: dict[str, Tensor]  # sampled as the updates are
    applied_gradients: dict[str, Tensor]  # likewise; as the optimizer was given them
    logits: dict[str, Tensor]  # whole rows, by the outer call's position
    late: LateCalls | None


def fingerprint(tensors: Path) -> int:
    """Return a checksum of a recording's `tensors/`, by which an isolated run knows the base that it ran against."""
    checksum = 0
    for name in ("activations.safetensors", "gradients.safetensors"):
        if (tensors / name).is_file():
            with (tensors / name).open("rb") as stream:
                stream.seek(8 + int.from_bytes(stream.read(8), "little"))  # the header's order is not repeatable
                while piece := stream.read(1 << 22):
                    checksum = zlib.crc32(piece, checksum)
    return checksum
