"""What was noticed while reading, pairing and checking tensors. `report/words/tensors.py` words these."""

from enum import Enum

from compare_backend.model.notice import Notice


class Circumstance(Enum):
    """A reason to warn about some of the tensors. One `SomeTensors` notice counts those that share it."""

    ONLY_BASE = "only base"
    ONLY_COMPARISON = "only comparison"
    NOT_COMPARED = "not compared"
    SAMPLED = "sampled"
    UNVERIFIED = "unverified"
    NO_GOLDEN = "no golden"
    LEADING_AXES = "leading axes"
    TRANSPOSED = "transposed"
    NARROWER = "narrower"
    PADDING = "padding"
    SCALED = "scaled"
    PADDED_VOCABULARY = "padded vocabulary"
    THREE_WAY_ROUNDING = "three-way rounding"
    IGNORED = "ignored"
    INHERITS_IGNORED = "inherits ignored"


class SomeTensors(Notice, frozen=True):
    circumstance: Circumstance
    count: int
    total: int
    example: str
    cause: str = ""  # the example's
    likeliest_match: str = ""


class NoTensorsCompared(Notice, frozen=True):
    all_ignored: bool


class NothingFinite(Notice, frozen=True):
    count: int
    total: int
    example: str


class OnlyStatistics(Notice, frozen=True):
    pass


class UnusedTolerances(Notice, frozen=True):
    names: tuple[str, ...]
    verify_mode: str | None


class UnusedTensorPattern(Notice, frozen=True):
    option: str
    pattern: str


class PairedAcrossPrefix(Notice, frozen=True):
    count: int
    base_name: str
    comparison_name: str


class PairedByStructure(Notice, frozen=True):
    count: int
    base_name: str
    comparison_name: str


class DtypeAssumed(Notice, frozen=True):
    file: str
    dtype: str


class ObjectsSkipped(Notice, frozen=True):
    file: str
    objects: tuple[tuple[str, str], ...]  # name and class


class TensorFilesUnused(Notice, frozen=True):
    folder: str
    files: tuple[str, ...]  # relative to it
    unknown_format: bool = False


class OneDumpChosen(Notice, frozen=True):
    level: str  # step, rank or proc
    count: int
    chosen: str
    other: str


class DumpStepsUnshared(Notice, frozen=True):
    only_base: tuple[int, ...]
    only_comparison: tuple[int, ...]


class DumpStepsCompared(Notice, frozen=True):
    steps: tuple[int, ...]
    failing: tuple[int, ...]
    shown: int


class DumpOrderLost(Notice, frozen=True):
    index: str


class DumpEntriesUnknown(Notice, frozen=True):
    index: str
    count: int
    example: str


class DumpValuesLost(Notice, frozen=True):
    folder: str
    count: int


class CommonFactor(Notice, frozen=True):
    """Tensors that are the base's times one factor, and otherwise right."""

    factor: float
    count: int
    total: int


class NonFiniteGradients(Notice, frozen=True):
    first: str  # in the backward pass
    others: int
