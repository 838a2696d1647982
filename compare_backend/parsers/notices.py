"""The warnings that a reader gives about a capture that it could still read. report/words/reading.py words them."""

from compare_backend.model.notice import Notice

Counts = tuple[tuple[str, int], ...]


class RepairedValues(Notice, frozen=True):
    count: int


class UnknownPhases(Notice, frozen=True):
    count: int


class NoClosingBracket(Notice, frozen=True):
    pass


class UnknownCategories(Notice, frozen=True):
    counts: Counts
    milliseconds: float


class UnknownTasks(Notice, frozen=True):
    counts: Counts
    milliseconds: float


class UnreadLanes(Notice, frozen=True):
    counts: Counts
    milliseconds: float


class NegativeDurations(Notice, frozen=True):
    count: int


class EndlessDurations(Notice, frozen=True):
    count: int


class MistimedKernels(Notice, frozen=True):
    count: int
    example: str


class OverrunningKernels(Notice, frozen=True):
    count: int
    worst: str
    milliseconds: float


class SeveralDevices(Notice, frozen=True):
    count: int


class UntimedRows(Notice, frozen=True):
    count: int
    table: str


class ForeignCsvKernels(Notice, frozen=True):
    count: int


class CsvLacksKernels(Notice, frozen=True):
    """The table of kernels holds less time than the vendor's totals beside it."""

    totals: str  # that file's name
    share: float  # that is missing


class KernelsNotInCsv(Notice, frozen=True):
    count: int


class KernelsNotInTimeline(Notice, frozen=True):
    count: int


class GraphsNotOpened(Notice, frozen=True):
    """Nsight Systems timed each CUDA graph as a whole."""

    launches: int
