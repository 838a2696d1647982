"""Words the notices and findings about modules that were borrowed or inferred."""

from __future__ import annotations

from compare_backend.findings.reasons import Beside, Fused
from compare_backend.findings.subjects import UnplacedWork
from compare_backend.placement import notices
from compare_backend.report.words.figures import listed
from compare_backend.report.words.saying import say

_HIDING = {"replay": "is graph replay", "compiled": "is compiled code", "unrecorded": "has no module in the trace"}


@say.register
def _borrowed(notice: notices.Borrowed) -> str:
    rest = f", and {1 - notice.placed:.0%} of it stays unplaced" if notice.placed < 0.995 else ""
    return (
        f"{notice.hidden:.0%} of device time {_HIDING[notice.why]}; its modules are borrowed from {notice.source}{rest}"
    )


@say.register
def _layers_inferred(layers: notices.LayersInferred) -> str:
    return (
        f"{layers.count} layers, with {layers.share:.0%} of device time, are inferred from the kernels that repeat; "
        "--module_source can lend an eager run's modules"
    )


@say.register
def _layer_counts_differ(differ: notices.LayerCountsDiffer) -> str:
    return (
        f"its kernels repeat as {differ.counts[1]} layers and the base's as {differ.counts[0]}, so layers do not pair"
    )


@say.register
def _unfit_source(refusal: notices.UnfitSource) -> str:
    return f"{refusal.source}: cannot lend modules{refusal.own and f' to {refusal.own}'}: {say(refusal.cause)}"


@say.register
def _source_without_modules(_: notices.SourceWithoutModules) -> str:
    return "it does not show them itself; record an eager step with with_stack=True"


@say.register
def _other_kernels(other: notices.OtherKernels) -> str:
    return f"only {other.paired:.0%} of the kernels' time pairs, so it is of another model or batch size"


@say.register
def _other_depth(other: notices.OtherDepth) -> str:
    return f"it is of another model, with {other.source} layers against {other.own}"


@say.register
def _other_shapes(_: notices.OtherShapes) -> str:
    return "its operators have other shapes, so it is of another batch size, length or model"


@say.register
def _other_durations(other: notices.OtherDurations) -> str:
    return f"the same kernels take {1 / other.times:.2g} times as long in it, so it is of another batch size or model"


@say.register
def _no_graph_fits(_: notices.NoGraphFits) -> str:
    return "no graph captured in it has the kernels that are replayed, so it is of another model or batch size"


@say.register
def _source_unused(_: notices.SourceUnused) -> str:
    return "--module_source has no effect, since the traces show their own modules"


@say.register
def _unplaced_work(_: UnplacedWork) -> str:
    return "work without a module"


@say.register
def _beside(beside: Beside) -> str:
    return f"it runs beside {say(beside.modules)}"


@say.register
def _fused(fused: Fused) -> str:
    return f"with {fused.count} submodule(s) whose work is fused into its kernels ({listed(fused.classes)})"
