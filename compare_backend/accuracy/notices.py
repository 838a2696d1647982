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
    """A circumstance applies to `count` of `total` tensors."""

    circumstance: Circumstance
    count: int
    total: int
    example: str
    cause: str = ""  # the example's
    likeliest_match: str = ""


class NoTensorsCompared(Notice, frozen=True):
    all_ignored: bool


class NothingFinite(Notice, frozen=True):
    """These tensors hold only NaN or Inf on both sides, so they show nothing."""

    count: int
    total: int
    example: str


class OnlyStatistics(Notice, frozen=True):
    """Only statistics such as the mean and norm were compared, which can miss a fault."""


class UnusedTolerances(Notice, frozen=True):
    """The user gave tolerances that the chosen check does not use."""

    names: tuple[str, ...]
    verify_mode: str | None


class UnusedTensorPattern(Notice, frozen=True):
    """A pattern in this option matches no tensor."""

    option: str
    pattern: str


class PairedAcrossPrefix(Notice, frozen=True):
    """Tensors were paired although a wrapper's prefix makes their names differ."""

    count: int
    base_name: str
    comparison_name: str


class PairedByStructure(Notice, frozen=True):
    """Modules of different names were paired by their structure and order of calls."""

    count: int
    base_name: str
    comparison_name: str


class DtypeAssumed(Notice, frozen=True):
    """A file gives only the width of its elements, so this dtype was assumed."""

    file: str
    dtype: str


class ObjectsSkipped(Notice, frozen=True):
    """A file also holds objects that are not tensors. Each is listed with its name and type."""

    file: str
    objects: tuple[tuple[str, str], ...]  # name and class


class TensorFilesUnused(Notice, frozen=True):
    folder: str
    files: tuple[str, ...]  # relative to it
    unknown_format: bool = False


class OneDumpChosen(Notice, frozen=True):
    """A dump has several folders at one level, and only one of them was used."""

    level: str  # step, rank or proc
    count: int
    chosen: str
    other: str


class DumpStepsUnshared(Notice, frozen=True):
    """The tensors of these steps were not compared, since only one side has them."""

    only_base: tuple[int, ...]
    only_comparison: tuple[int, ...]


class DumpStepsCompared(Notice, frozen=True):
    """The tensors of several steps were compared, and the sheets show one of them."""

    steps: tuple[int, ...]
    failing: tuple[int, ...]
    shown: int


class DumpOrderLost(Notice, frozen=True):
    """A dump's index is no longer in the order of execution, so an error's origin may be missed."""

    index: str


class DumpEntriesUnknown(Notice, frozen=True):
    """Entries of an unknown kind in a dump's index were left out."""

    index: str
    count: int
    example: str


class DumpValuesLost(Notice, frozen=True):
    """This many tensors have no file of values, so only their statistics are used."""

    folder: str
    count: int


class CommonFactor(Notice, frozen=True):
    """Tensors that are the base's times one factor, and otherwise right."""

    factor: float
    count: int
    total: int


class NonFiniteGradients(Notice, frozen=True):
    """The first gradient that holds a NaN or Inf, and how many more it spreads to."""

    first: str  # in the backward pass
    others: int
