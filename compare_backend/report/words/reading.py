"""Words for what was noticed while reading a trace."""

from compare_backend.findings.fitness.lost_from_graphs import LostFromGraphs
from compare_backend.parsers import notices
from compare_backend.report.words.saying import say
from compare_backend.trees.lost_work import CutShort, LostWork

_MOST_LISTED = 8


def _left_out(what: str, counts: notices.Counts, milliseconds: float) -> str:
    listed = ", ".join(f"{name[:40] or '(none)'} ({count:,})" for name, count in counts[:_MOST_LISTED])
    more = f" and {len(counts) - _MOST_LISTED:,} more" if len(counts) > _MOST_LISTED else ""
    return f"{what}, {milliseconds:,.3f} ms in all, were left out: {listed}{more}"


@say.register
def _(lost: LostWork) -> str:
    parts = [f"{lost.unanswered:,} of {lost.launches:,} launches have no kernel"] if lost.unanswered else []
    if lost.partial_replays:
        parts.append(f"{lost.partial_replays:,} graph launch(es) lack at least {lost.replayed_kernels:,} kernel(s)")
    return f"the profiler lost device work ({' and '.join(parts)}); record again, with fewer steps"


@say.register
def _(lost: LostFromGraphs) -> str:
    return (
        f"its graph replays lack {lost.kernels:,} kernel(s) a step, such as {lost.kernel[:60]}, and have holes of "
        f"their length ({lost.time / 1e6:.3g} ms), so the profiler lost them; record again"
    )


@say.register
def _(cut: notices.CsvLacksKernels) -> str:
    return (
        f"its table of kernels lacks {cut.share:.0%} of the time that {cut.totals} states, so it was cut or filtered; "
        "use the whole file"
    )


@say.register
def _(cut: CutShort) -> str:
    return (
        f"the recording stopped before {cut.kernels:,} kernel(s) of the step had run, about {cut.share:.1%} of its "
        "device time; choose an earlier step, or synchronise before stopping"
    )


@say.register
def _(notice: notices.RepairedValues) -> str:
    return f"repaired {notice.count:,} invalid JSON value(s) that the profiler wrote"


@say.register
def _(notice: notices.UnknownPhases) -> str:
    return f'{notice.count:,} event(s) of an unknown phase ("ph") were left out'


@say.register
def _(notice: notices.NoClosingBracket) -> str:
    return "the trace lacks its closing bracket: if the export was cut off, events are lost"


@say.register
def _(notice: notices.UnknownCategories) -> str:
    return _left_out("events of unknown categories", notice.counts, notice.milliseconds)


@say.register
def _(notice: notices.UnknownTasks) -> str:
    return _left_out("device tasks not known as kernels, copies or collectives", notice.counts, notice.milliseconds)


@say.register
def _(notice: notices.UnreadLanes) -> str:
    return _left_out("events in device lanes that are not read", notice.counts, notice.milliseconds)


@say.register
def _(notice: notices.NegativeDurations) -> str:
    return f"{notice.count:,} event(s) have a negative duration, or none, and count as zero"


@say.register
def _(notice: notices.EndlessDurations) -> str:
    return f"{notice.count:,} event(s) last longer than a day and count as zero"


@say.register
def _(notice: notices.MistimedKernels) -> str:
    return (
        f"{notice.count:,} kernel(s) are stamped at time zero or long before the capture, such as "
        f"{notice.example[:60]}; their durations count, but not their place in time"
    )


@say.register
def _(notice: notices.OverrunningKernels) -> str:
    return (
        f"{notice.count:,} kernel(s) are stamped as running past later work on their stream, and were shortened; "
        f"the worst is {notice.worst[:60]}, by {notice.milliseconds:,.1f} ms"
    )


@say.register
def _(notice: notices.SeveralDevices) -> str:
    return f"the capture holds {notice.count} devices: their time is added, and idle means all are idle"


@say.register
def _(notice: notices.UntimedRows) -> str:
    return f"{notice.count:,} row(s) of the table {notice.table} lack a start or an end and are left out"


@say.register
def _(notice: notices.ForeignCsvKernels) -> str:
    return (
        f"{notice.count:,} kernel(s) of the CSV start at other times than the timeline's and are ignored; "
        "the CSV was edited or is of another run"
    )


@say.register
def _(notice: notices.KernelsNotInCsv) -> str:
    return f"{notice.count:,} kernel(s) of the timeline are not in the CSV, so their type is a guess"


@say.register
def _(notice: notices.KernelsNotInTimeline) -> str:
    return f"{notice.count:,} kernel(s) of the CSV are not in the timeline; they count, unattributed"


@say.register
def _(notice: notices.GraphsNotOpened) -> str:
    return (
        f"{notice.launches:,} CUDA graph launch(es) were timed whole, so each counts as one kernel; "
        "record with `nsys profile --cuda-graph-trace=node` to see inside"
    )
