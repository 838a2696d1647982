"""OverallMetrics: our rows, with each kernel that the two tools class differently moved over by its own time."""

from collections import defaultdict
from collections.abc import Iterable

from parity.audit import Audit
from parity.capture import Capture, Kernel
from parity.workbooks import Row

_FAMILIES = ("Flash Attention (Forward)", "Flash Attention (Backward)", "Conv (Forward)", "Conv (Backward)", "Matmul")
_TRANS, _NO_TRANS = "Vector (Trans)", "Vector (No Trans)"
Figures = dict[str, list[float]]  # label -> milliseconds and number


def check_overall(audit: Audit, capture: Capture, ours: list[Row], theirs: list[Row]) -> None:
    expected, found = _figures(ours), _figures(theirs)
    _add_up(expected)
    audit.equal("our sums", _figures(ours), {label: expected[label] for label in _figures(ours)})
    audit.because("Process groups", {row["Index"] for row in theirs if _is_group(row)} - {row["Index"] for row in ours})
    (_on_gpu if capture.kind == "gpu" else _on_npu)(audit, capture, expected, found)
    _add_up(expected)
    for label in sorted(expected.keys() | found.keys()):
        audit.equal(label, expected[label], found[label], 0.002)


def _add_up(figures: Figures) -> None:
    """Sets the rows that follow from others."""
    for family in _FAMILIES:
        figures[family] = _sum([figures[f"{family} (Cube)"], figures[f"{family} (Vector)"]])
    figures["Vector"] = _sum([figures[_TRANS], figures[_NO_TRANS]])
    categories = sum(figures[label][0] for label in (*_FAMILIES, "Vector", "Cube", "SDMA (Tensor Move)"))
    computing, uncovered = figures["Computing Time"][0], figures["Uncovered Communication Time"][0]
    figures["Other"][0] = max(computing - categories, 0)
    figures["Free Time"][0] = figures["E2E Time"][0] - computing - uncovered
    figures["Free"][0] = figures["Free Time"][0] - figures["SDMA"][0]


def _on_gpu(audit: Audit, capture: Capture, expected: Figures, found: Figures) -> None:
    busy, reach = 0.0, 0.0
    origin = min(kernel.start for kernel in capture.kernels)
    for start, duration in sorted((float(kernel.start - origin), kernel.duration) for kernel in capture.kernels):
        busy += max(start + duration - max(start, reach), 0)
        reach = max(reach, start + duration)
    audit.equal("union of the kernels", busy / 1000, expected["Computing Time"][0])
    # Each end of each kernel is off by up to a microsecond, and such errors add up as a random walk.
    limit = 2 * len(capture.kernels) ** 0.5 / 1000
    for label in ("Computing Time", "E2E Time"):
        audit.equal(f"{label} in whole microseconds", expected[label][0], found[label][0], limit)
        expected[label][0] = found[label][0]
    audit.because("Whole microseconds")
    expected["SDMA"][0] -= capture.memset_us / 1000
    audit.because("Memsets", capture.memset_us)
    _move(audit, expected, "Matmul (Cube)", "Matmul (Vector)", _named(capture, "nvjet"))
    if _named(capture, "cudnn_generated_fort_native_sdpa")[1]:
        for label in (f"{family} ({unit})" for family in _FAMILIES[:2] for unit in ("Cube", "Vector")):
            _move(audit, expected, label, _NO_TRANS, list(expected[label]))
    _move(audit, expected, _NO_TRANS, "Cube", _named(capture, "convert_"))


def _on_npu(audit: Audit, capture: Capture, expected: Figures, found: Figures) -> None:
    _move(audit, expected, _NO_TRANS, _TRANS, _named(capture, "broadcast"))
    if not any(kernel.core == "AI_VECTOR_CORE" for kernel in capture.kernels):  # one core does both jobs
        for family in _FAMILIES:
            _move(audit, expected, f"{family} (Vector)", f"{family} (Cube)", list(expected[f"{family} (Vector)"]))
        for label in (_TRANS, _NO_TRANS):
            _move(audit, expected, label, "Cube", list(expected[label]))
    others = _total(kernel for kernel in capture.kernels if kernel.core in ("AI_CPU", "DSA_SQE"))
    audit.because("AI CPU kernels", others[1])
    if capture.kind == "db":
        expected[_NO_TRANS] = _sum([expected[_NO_TRANS], others])
        audit.equal("span of the work", capture.span_of_kernels_and_collectives_us / 1000, expected["E2E Time"][0])
        audit.because("E2E in a database", capture.span_of_all_tasks_us != capture.span_of_kernels_and_collectives_us)
        expected["E2E Time"][0] = capture.span_of_all_tasks_us / 1000
    else:
        expected["Computing Time"][1] -= others[1]
    least, most = min(capture.plane_waits_us) / 1000, max(capture.plane_waits_us) / 1000
    if audit.because("Wait", least < most / 2):
        # Theirs is bounded by the least-waiting plane, and what it misses it calls Transmit.
        missed = expected["Wait"][0] - min(found["Wait"][0], least)
        expected["Wait"][0] -= missed
        expected["Transmit"][0] += missed
    audit.because("SDMA on Ascend", expected.pop("SDMA", None))


def _figures(rows: list[Row]) -> Figures:
    """A side's process groups are summed, as the tools label them differently."""
    figures: Figures = defaultdict(lambda: [0, 0])
    for row in rows:
        label = "process groups" if _is_group(row) else row["Index"].strip()
        figures[label] = _sum([figures[label], [row["Duration(ms)"], 0 if row["Number"] == "/" else row["Number"]]])
    return figures


def _is_group(row: Row) -> bool:
    return any(map(str.isdigit, row["Index"].replace("E2E", "")))


def _move(audit: Audit, figures: Figures, source: str, target: str, amount: list[float]) -> None:
    audit.because("Kernel classes", amount[1])
    figures[source] = _sum([figures[source], [-part for part in amount]])
    figures[target] = _sum([figures[target], amount])


def _named(capture: Capture, word: str) -> list[float]:
    return _total(kernel for kernel in capture.kernels if word in kernel.name.lower().partition("<")[0])


def _total(kernels: Iterable[Kernel]) -> list[float]:
    return _sum([[0, 0], *([kernel.duration / 1000, 1] for kernel in kernels)])


def _sum(figures: list[list[float]]) -> list[float]:
    return [sum(column) for column in zip(*figures, strict=True)]
