"""Groups device work into workloads (an operator with its shapes and types), and gives each its FLOPs and bytes.

A formula runs once for each distinct signature, never for each call.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from compare_backend.model.columns import Interner, count_by, group, pick, sum_by
from compare_backend.model.frozen import Frozen
from compare_backend.model.nesting import nearest, outermost
from compare_backend.model.problems import MATRIX_KINDS, Problem, WorkKind
from compare_backend.model.shapes import Dims
from compare_backend.model.trace import Kind, Trace
from compare_backend.parsers.ascend import kernel_formulas
from compare_backend.profiles.building import operator_formulas
from compare_backend.profiles.profile import Workloads
from compare_backend.trees.tree import Tree


class FoundWorkloads(Frozen):
    table: Workloads
    dims: dict[int, Dims]  # of the table's sizes
    of_work: dict[str, np.ndarray]  # the columns that `Sites` has for them


class _Case(NamedTuple):
    """What tells one workload from another. The integers are text ids."""

    operator: int
    shapes: int
    dtypes: int
    work_kind: WorkKind
    is_kernel: bool
    problem: Problem


def workloads_of(tree: Tree, text: Interner[str]) -> FoundWorkloads:
    """Find a recording's workloads.

    A kernel counts as part of its operator's call. If only the kernel recorded the shapes that a formula needs, as on
    Ascend, it counts by itself.
    """
    trace, work, cases = tree.trace, tree.trace.work, Interner[_Case]()
    call, wraps = _counted_calls(tree)
    call[work.replayed | (work.kind == Kind.COMMUNICATION)] = -1
    case, layout = np.full(len(work), -1), np.zeros(len(work), np.int32)

    def assign(rows: np.ndarray, signature: np.ndarray, found: Iterable[tuple[_Case, list[str]]]) -> None:
        ids = [(cases.id(one), text.id(";".join(layouts) if any(layouts) else "")) for one, layouts in found]
        case[rows], layout[rows] = np.array(ids, np.int64).reshape(-1, 2)[signature].T

    called = np.flatnonzero(call >= 0)
    assign(called, *_by_operator(trace, call[called], work.kind[called] == Kind.COPY, wraps))
    described = [
        one.shapes > 0 and (one.work_kind not in MATRIX_KINDS or one.problem.flops > 0) for one in cases.values()
    ]
    alone = np.flatnonzero(
        (work.shapes > 0) & (work.kind == Kind.COMPUTE) & ~pick(np.array(described, bool), case, False)
    )
    assign(alone, *_by_kernel(trace, alone))

    counted = np.flatnonzero(case >= 0)
    instance = call.copy()
    instance[alone] = len(trace.host) + alone
    calls, first_work = group(instance[counted])
    rows, first_call = group(case[counted[first_work]])
    workload, begins = np.full(len(work), -1), np.zeros(len(work), bool)
    workload[counted], begins[counted[first_work]] = rows[calls], True
    every = cases.values()
    kept = [every[one] for one in case[counted[first_work[first_call]]].tolist()]
    sizes = text.ids(str(one.problem.size) if one.problem.size else "" for one in kept)
    table = Workloads.of(
        len(kept),
        **{name: [getattr(one, name) for one in kept] for name in _Case._fields[:-1]},
        size=sizes,
        flops=[one.problem.flops for one in kept],
        bytes=[one.problem.bytes for one in kept],
        dtype=text.ids(_dtype(trace, one) for one in kept),
        reduced_float32=sum_by(workload, work.reduced_float32, len(kept)) > 0,
        calls=count_by(rows, len(kept)),
        median=_medians(rows, sum_by(calls, work.duration[counted], len(first_work)), len(kept)),
    )
    dims = {size: one.problem.size for size, one in zip(sizes.tolist(), kept, strict=True) if size}
    columns = {"counted": pick(trace.host.name, call, 0), "workload": workload, "begins": begins, "layout": layout}
    return FoundWorkloads(table, dims, columns)


def _counted_calls(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """Return the operator call that each piece of work counts under, and which spans only wrap a matrix operator.

    The call is the outermost matrix operator around the work, or else the innermost operator that is not a vendor's
    own. A wrapper, as `linear` is around `addmm`, has none of the FLOPs.
    """
    trace, host, launch = tree.trace, tree.trace.host, tree.trace.work.launch
    names = host.name * (tree.is_operator & ~tree.is_machinery)
    whole = trace.map_text(names, operator_formulas.counts_whole, bool)
    shared = trace.map_text(names, lambda name: "::" in name, bool) | ((host.shapes > 0) & (names > 0))
    call = pick(outermost(tree.parent, whole), launch)
    for otherwise in (nearest(tree.parent, shared), tree.innermost_operator):
        call = np.where(call >= 0, call, pick(otherwise, launch))
    wraps, inner = np.zeros(len(host), bool), call[pick(whole, call, False)]
    while len(inner := tree.parent[inner][pick(tree.is_operator, tree.parent[inner], False)]):
        wraps[inner] = True
    return call, wraps


def _by_operator(
    trace: Trace, spans: np.ndarray, is_copy: np.ndarray, wraps: np.ndarray
) -> tuple[np.ndarray, Iterator[tuple[_Case, list[str]]]]:
    """Number these operator calls' signatures. Return each call's number, and each signature's case and layouts."""
    host, names = trace.host, trace.host.name[spans]
    scalars = host.scalars[spans] * trace.map_text(names, operator_formulas.reads_scalars, bool)
    # A transfer may cross a link, whose speed is not the memory's.
    copies = trace.map_text(names, operator_formulas.kind_of, np.int8) == WorkKind.COPY
    without_formula = wraps[spans] | (copies & (np.bincount(spans, is_copy)[spans] > 0))
    keys = names, host.shapes[spans], host.dtypes[spans], host.strides[spans], scalars, without_formula
    signature, first = group(*keys)

    def found() -> Iterator[tuple[_Case, list[str]]]:
        for name, shapes, dtypes, strides, values, unrated in zip(*(key[first].tolist() for key in keys), strict=True):
            operator, dims = trace.text[name], trace.dims.get(shapes, ())
            types = trace.dtypes.get(dtypes) or ("",) * len(dims)
            call = operator_formulas.Arguments(dims, types, trace.dims.get(strides, ()), trace.scalars.get(values, ()))
            kind = operator_formulas.kind_of(operator)
            problem = Problem() if unrated else operator_formulas.problem_of(operator, call)
            if kind == WorkKind.COPY and len(set(filter(None, types))) > 1:
                kind = WorkKind.CAST
            layouts = operator_formulas.layouts_of(operator, call) if problem.size else []
            yield _Case(name, shapes, dtypes, kind, False, problem), layouts

    return signature, found()


def _by_kernel(trace: Trace, rows: np.ndarray) -> tuple[np.ndarray, Iterator[tuple[_Case, list[str]]]]:
    """Do as `_by_operator` does, for kernels that recorded their own shapes."""
    work, text = trace.work, trace.text
    keys = [key[rows] for key in (work.type, work.shapes, work.dtypes, work.output_shapes, work.formats)]
    signature, first = group(*keys)
    distinct = list(zip(*(key[first].tolist() for key in keys), strict=True))
    kernels = [
        kernel_formulas.Kernel(
            text[name],
            trace.dims.get(shapes, ()),
            trace.dims.get(outputs, ()),
            trace.dtypes.get(dtypes, ()),
            text[formats].split(";"),
        )
        for name, shapes, dtypes, outputs, formats in distinct
    ]
    plain = kernel_formulas.plain_shapes(kernels)

    def found() -> Iterator[tuple[_Case, list[str]]]:
        for (name, shapes, dtypes, *_), kernel in zip(distinct, kernels, strict=True):
            kind, problem = kernel_formulas.kind_of(kernel.type), kernel_formulas.problem_of(kernel, plain)
            yield _Case(name, shapes, dtypes, kind, True, problem), kernel.layouts[:2] if problem.size else []

    return signature, found()


def _dtype(trace: Trace, case: _Case) -> str:
    """The type that a workload computes in: that of its first matrix, so that a bias, mask or scale does not decide."""
    tensors = [pair for pair in zip(trace.dims.get(case.shapes, ()), trace.dtypes.get(case.dtypes, ())) if pair[1]]  # noqa: B905
    return max(tensors, key=lambda pair: (pair[1] != "bool", min(len(pair[0]), 2)), default=((), ""))[1]


def _medians(groups: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """The median of each group's values."""
    ordered, counts = values[np.lexsort((values, groups))], count_by(groups, size)
    starts = np.cumsum(counts) - counts
    return (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2
