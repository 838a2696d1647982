"""What the Ascend tests ask of a capture. Times are microseconds."""

from collections import Counter

from compare_backend.parsers.folders.locate import find_sources
from compare_backend.parsers.read import read_trace
from compare_backend.parsers.workers import Reading
from compare_backend.trees.ledger import ledger_of
from compare_backend.trees.tree import build_tree
from tests.parsers.kineto.traces import self_device_time


def read(path):
    (source,) = find_sources(path)
    return read_trace(source, Reading())


def by_kind(trace):
    return {kind: time / 1000 for kind, time in ledger_of(build_tree(trace)).by_kind.items() if time}


def by_origin(trace):
    return {origin: time / 1000 for origin, time in ledger_of(build_tree(trace)).by_origin.items() if time}


def by_type(trace):
    return _sums(trace.text[trace.work.type], trace.work.duration)


def by_launcher(trace):
    """Device time by the name of the innermost operator."""
    return _sums(trace.text[trace.host.name], self_device_time(build_tree(trace)))


def overall(result):
    """The base's column of OverallMetrics, by label."""
    table = result.tables["OverallMetrics"]
    return Counter(dict(zip(table["Index"].str.strip(), table["Base Duration(ms)"] * 1000, strict=True)))


def module_self_times(result):
    """The base's, by path, where there is any."""
    table = result.tables["ModuleCompareStatistic"]
    totals = table[(table["Operator Name"] == "[ TOTAL ]") & (table["Base Device Self Time(ms)"] > 0)]
    names = totals["Module Name"].str.replace("/ ", "/")
    return dict(zip(names, (totals["Base Device Self Time(ms)"] * 1000).round(3), strict=True))


def _sums(names, nanoseconds):
    sums = Counter()
    for name, time in zip(names, nanoseconds.tolist(), strict=True):
        sums[name] += time
    return {name: time / 1000 for name, time in sums.items() if time}
