"""The warnings that a reader gives about a capture that it could still read. report/words/reading.py words them."""

from compare_backend.model.notice import Notice

Counts = tuple[tuple[str, int], ...]


class RepairedValues(Notice, frozen=True):
    """The profiler wrote this many values that are not valid JSON, and they were mended."""

    count: int


class UnknownPhases(Notice, frozen=True):
    """This many events have a Chrome phase ("ph") that is not read, and were left out."""

    count: int


class NoClosingBracket(Notice, frozen=True):
    """The list of events never ends, so the export may have been cut off."""


class UnknownCategories(Notice, frozen=True):
    """Events of categories that are not read were left out."""

    counts: Counts
    milliseconds: float


class UnknownTasks(Notice, frozen=True):
    """Ascend device tasks that are not known as kernels, copies or collectives were left out."""

    counts: Counts
    milliseconds: float


class UnreadLanes(Notice, frozen=True):
    """Events in device lanes that are not read were left out."""

    counts: Counts
    milliseconds: float


class NegativeDurations(Notice, frozen=True):
    """This many events have a negative duration or none, and count as zero."""

    count: int


class EndlessDurations(Notice, frozen=True):
    """This many events last longer than a day, and count as zero."""

    count: int


class MistimedKernels(Notice, frozen=True):
    """Kernels are stamped long before the capture. Their durations count, but their place in time does not."""

    count: int
    example: str


class OverrunningKernels(Notice, frozen=True):
    """Kernels ran past later work on their own stream, which cannot be, so they were shortened."""

    count: int
    worst: str
    milliseconds: float


class SeveralDevices(Notice, frozen=True):
    """One capture holds several devices, whose times are added up."""

    count: int


class UntimedRows(Notice, frozen=True):
    """Rows of a database table lack a start or an end, and were left out."""

    count: int
    table: str


class ForeignCsvKernels(Notice, frozen=True):
    """Kernels in Ascend's CSV start at other times than the timeline's, and were ignored."""

    count: int


class CsvLacksKernels(Notice, frozen=True):
    """The table of kernels holds less time than the vendor's totals beside it."""

    totals: str  # that file's name
    share: float  # that is missing


class KernelsNotInCsv(Notice, frozen=True):
    """Kernels in the timeline are missing from the CSV, so their type is a guess."""

    count: int


class KernelsNotInTimeline(Notice, frozen=True):
    """Kernels in the CSV are missing from the timeline. They count, but have no operator."""

    count: int


class GraphsNotOpened(Notice, frozen=True):
    """Nsight Systems timed each CUDA graph as a whole."""

    launches: int
