"""Words the findings on operators and their shapes, the causes that have a name, and the remarks on a port."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from compare_backend.findings import reasons, subjects
from compare_backend.findings.subjects import WholeDevice
from compare_backend.findings.work.ports import AgainstTheTrend, ByKindOfWork
from compare_backend.model.problems import WorkKind, size_text
from compare_backend.report.words.figures import amount, short_name, signed
from compare_backend.report.words.saying import say

_KINDS = {
    WorkKind.OTHER: "other work",
    WorkKind.NORMALISATION: "norms and softmax",
    WorkKind.REDUCTION: "reductions",
    WorkKind.COPY: "casts and copies",
}
_KERNEL_LENGTH = 32
_LISTED_MODULES = 4


def _operator(name: str) -> str:
    return short_name(name.removeprefix("aten::_scaled_dot_product_"), 50)


@say.register
def _workload(work: subjects.Workload) -> str:
    names = " / ".join(_operator(name) for name in work.operators[:2]) + " / ..." * (len(work.operators) > 2)
    if work.shapes > 1:
        return f"{names} on {work.shapes} shapes"
    return f"{names} {size_text(work.kind, work.size, work.inputs)}".strip()


@say.register
def _in_modules(reason: reasons.InModules) -> str:
    counts_itself = any(
        isinstance(group, reasons.ModuleGroup) and group.count < group.of for group in reason.names.groups
    )
    return f"in {say(reason.names)}" if counts_itself else f"in {reason.count:,} modules: {say(reason.names)}"


@say.register
def _called_by(reason: reasons.CalledBy) -> str:
    return f"in {short_name(reason.parent)}"


@say.register
def _module_names(names: reasons.ModuleNames) -> str:
    """Join groups of modules. Whole groups of one class share their noun, as in "the Linears in Attention and MLP"."""
    phrases: dict[str, list[str]] = {}
    for group in names.groups[:_LISTED_MODULES]:
        if isinstance(group, str):
            phrases[short_name(group)] = []
            continue
        noun = group.name if group.of == 1 else f"{group.name} modules" if group.name[-1:] in "sx" else f"{group.name}s"
        subject = f"{group.count:,} of the {group.of:,} {noun}" if group.count < group.of else f"the {noun}"
        phrases.setdefault(subject, []).extend(filter(None, [group.parent]))
    parts = [subject + f" in {' and '.join(parents)}" * bool(parents) for subject, parents in phrases.items()]
    return ", ".join(parts) + " and others" * (len(names.groups) > _LISTED_MODULES)


@say.register
def _remainder(_: reasons.Remainder) -> str:
    return "without the work that an operator's finding covers"


@say.register
def _call_change(change: reasons.CallChange) -> str:
    old, new = change.calls
    sizes = dict.fromkeys(size_text(call.kind, call.size, call.inputs) for call in change.calls)
    subject = f"{_operator(new.operator)} {' -> '.join(filter(None, sizes))}".strip()
    return f"{subject}: " * change.named + ", ".join(_differences(old, new))


def _differences(old: reasons.TypicalCall, new: reasons.TypicalCall) -> Iterator[str]:
    """Yield what differs between two calls: their rate or time, then their type, layout and kernel."""
    if old.flops and new.flops:
        yield f"{_figure(old.flops / old.time / 1e3)} -> {_figure(new.flops / new.time / 1e3)} TFLOP/s"
    elif old.bytes and new.bytes:
        yield f"{_figure(old.bytes / old.time)} -> {_figure(new.bytes / new.time)} GB/s"
    else:
        yield f"{_figure(old.time / 1e3)} -> {_figure(new.time / 1e3)} us a call"
    if old.dtype and new.dtype and old.dtype != new.dtype:
        yield f"dtype {old.dtype} -> {new.dtype}"
    if old.is_kernel == new.is_kernel:  # strides and a kernel's formats do not compare
        layouts = [pair for pair in zip(old.layouts, new.layouts, strict=False) if all(pair) and pair[0] != pair[1]]
        yield from (f"layout {before} -> {after}" for before, after in layouts[:1])
    if old.kernel != new.kernel:
        # Long names of one library differ only far into them.
        parts = zip(old.kernel.split("_")[:-1], new.kernel.split("_")[:-1], strict=False)
        same = "_".join(part for part, _ in takewhile(lambda pair: pair[0] == pair[1], parts))
        names = [old.kernel, new.kernel]
        if len(same) > _KERNEL_LENGTH / 2 and max(map(len, names)) > _KERNEL_LENGTH:
            names = [f"{name[:9]}...{name[len(same) + 1 :]}" for name in names]
        yield "kernel " + " -> ".join(short_name(f"{name} ", _KERNEL_LENGTH + 1).strip() for name in names)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 20 else f"{value:.2g}" if value < 1 else f"{value:.1f}"


@say.register
def _cause(cause: reasons.Cause) -> str:
    return cause.words() + f" ({signed(cause.diff)})" * bool(cause.diff)


@say.register
def _whole_device(_: WholeDevice) -> str:
    return "the whole device"


@say.register
def _because(reason: reasons.Because) -> str:
    return reason.cause.brief()


@say.register
def _against_the_trend(remark: AgainstTheTrend) -> str:
    outliers = " and ".join(f"{say(work)} takes {ratio:.2f}x as long" for work, ratio in remark.outliers)
    return f"while all device work takes {remark.trend:.2f}x as long, {outliers}"


@say.register
def _by_kind_of_work(remark: ByKindOfWork) -> str:
    return "by kind of work, in ms a step: " + ", ".join(
        f"{_KINDS.get(kind, kind.name.lower())} {amount(base)} -> {amount(comparison)}"
        for kind, base, comparison in remark.times
    )
