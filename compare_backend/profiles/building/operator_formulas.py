"""Says which kind of work each PyTorch operator does, and computes its FLOPs and bytes from its recorded arguments."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

from compare_backend.model import problems
from compare_backend.model.problems import NOT_THAT_FORMULA, Problem, WorkKind, broadcast, width
from compare_backend.model.shapes import Dims, Shape
from compare_backend.parsers.names.equivalents import family


class Arguments(NamedTuple):
    """What the profiler recorded about one call's arguments."""

    dims: Dims
    dtypes: tuple[str, ...]  # as long as `dims`
    strides: Dims
    scalars: tuple[Any, ...]


Formula = Callable[[Arguments], Problem]
_SCALAR_TYPE_WIDTHS = {5: 2, 6: 4, 15: 2, 23: 1, 24: 1, 25: 1, 26: 1}  # by c10::ScalarType


def _matmul(call: Arguments, first: int = 0, output_width: int | None = None) -> Problem:
    left, right = call.dims[first : first + 2]
    left, right = (1,) * (len(left) == 1) + left, right + (1,) * (len(right) == 1)
    return problems.matmul(left, right, call.dtypes[first], _stored(call, 0) if first else 0, output_width)


def _linear(call: Arguments) -> Problem:
    source, weight = call.dims[:2]
    return problems.matmul((prod(source[:-1]), source[-1]), weight[::-1], call.dtypes[0])


def _scaled_mm(call: Arguments) -> Problem:
    if call.dtypes[0] != "float8":  # a narrower type is packed, so its shape does not give K
        return Problem()
    output = call.scalars[6] if call.scalars else -1
    return _matmul(call, output_width=1 if output is None else _SCALAR_TYPE_WIDTHS.get(output, 0))


def _convolution(call: Arguments) -> Problem:
    source, weight = call.dims[:2]
    stride, padding, dilation, transposed, extra, groups = call.scalars[3:9]
    sides = []
    for axis, (side, taps) in enumerate(zip(source[2:], weight[2:], strict=True)):
        step, pad, spacing, more = (values[axis % len(values)] for values in (stride, padding, dilation, extra or (0,)))
        reach = spacing * (taps - 1) + 1 - 2 * pad
        sides.append((side - 1) * step + reach + more if transposed else (side - reach) // step + 1)
    result = (source[0], weight[1] * groups if transposed else weight[0], *sides)
    return problems.convolution(source, prod(weight), result, call.dtypes[0], problems.FORWARD, transposed)


def _convolution_backward(call: Arguments) -> Problem:
    (result, source, weight), wanted = call.dims[:3], call.scalars[10]
    part = problems.INPUT_GRADIENT * wanted[0] + problems.WEIGHT_GRADIENT * wanted[1]
    if not part:
        return Problem()
    return problems.convolution(source, prod(weight), result, call.dtypes[0], part, call.scalars[7])


def _attention(call: Arguments, is_causal: int, first: int = 0) -> Problem:
    query, key, value = call.dims[first : first + 3]
    causal = call.scalars[is_causal] if len(call.scalars) > is_causal else None
    return problems.attention(query, key, value, call.dtypes[first], bool(first), causal)


def _passes(call: Arguments, count: int) -> Problem:
    """The bytes of an operator that reads or writes a tensor of its first input's size `count` times."""
    return Problem(bytes=float(count * prod(call.dims[0]) * width(call.dtypes[0])))


def _softmax(call: Arguments) -> Problem:
    return _passes(call, 3 if call.scalars[2:3] == (True,) else 2)  # its output may be twice as wide


def _reduction(call: Arguments) -> Problem:
    shape, axes = call.dims[0], call.scalars[1] if len(call.scalars) > 2 else None
    kept = prod(shape) // prod(shape[axis] for axis in axes) if axes else 1
    return Problem(bytes=float((prod(shape) + kept) * width(call.dtypes[0])))


def _elementwise(call: Arguments, arity: int, output_width: int = 0, overwrites: bool = False) -> Problem:
    """The bytes of an operator that reads its first `arity` arguments and writes one result. Any more are `out`."""
    tensors = [place for place, shape in enumerate(call.dims[:arity]) if shape]
    widths = [width(call.dtypes[place]) for place in tensors]
    read = sum(_stored(call, place) * width(call.dtypes[place]) for place in tensors[overwrites:])
    written = prod(broadcast([call.dims[place] for place in tensors]))
    return Problem(bytes=float(read + written * (output_width or max(widths))) if all(widths) else 0)


def _in_place(call: Arguments, arity: int, overwrites: bool = False) -> Problem:
    return _elementwise(call, arity, width(call.dtypes[0]), overwrites)


def _stored(call: Arguments, place: int) -> int:
    """How many elements an argument has in memory. An axis that is only broadcast does not count."""
    shape, strides = call.dims[place], call.strides[place] if place < len(call.strides) else ()
    if len(strides) != len(shape) or all(strides):
        return prod(shape)
    return prod(size for size, stride in zip(shape, strides, strict=True) if stride)


_ATTENTION = "_scaled_dot_product_{}"
# These count whatever runs inside them, which is where the vendors differ.
_WHOLE_CALLS: dict[str, Formula] = {
    **dict.fromkeys(("mm", "bmm", "mv"), _matmul),
    **dict.fromkeys(("addmm", "baddbmm", "addmv", "_addmm_activation"), partial(_matmul, first=1)),
    "_int_mm": partial(_matmul, output_width=4),
    "_scaled_mm": _scaled_mm,
    **dict.fromkeys(("convolution", "_convolution"), _convolution),
    "convolution_backward": _convolution_backward,
    **{
        _ATTENTION.format(name + suffix): partial(_attention, is_causal=place, first=first)
        for name, places in {
            "flash_attention": (4, 11),
            "flash_attention_for_cpu": (4, 7),
            "efficient_attention": (6, 11),
            "cudnn_attention": (6, 14),
        }.items()
        for first, (suffix, place) in enumerate(zip(("", "_backward"), places, strict=True))
    },
}
_ARITIES = {
    name: arity
    for arity, names in {
        1: "abs neg exp log log1p sqrt rsqrt reciprocal sin cos tanh erf sigmoid relu gelu silu mish elu leaky_relu "
        "hardtanh hardswish hardsigmoid softplus threshold round floor ceil sign bitwise_not",
        2: "add sub rsub mul div pow maximum minimum clamp_min clamp_max masked_fill bitwise_and bitwise_or "
        "gelu_backward silu_backward tanh_backward sigmoid_backward threshold_backward hardtanh_backward "
        "leaky_relu_backward hardswish_backward native_dropout_backward",
        3: "where addcmul addcdiv lerp clamp",
    }.items()
    for name in names.split()
}
_BATCH_NORMS = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")
_NORMS = ("native_layer_norm", "native_group_norm", "_fused_rms_norm", *_BATCH_NORMS)
_BY_KIND: dict[WorkKind, dict[str, Formula]] = {
    WorkKind.MATMUL: {"matmul": _matmul, "linear": _linear},
    WorkKind.NORMALISATION: {
        **dict.fromkeys(_NORMS, partial(_passes, count=2)),
        **dict.fromkeys((f"{name}_backward" for name in _NORMS), partial(_passes, count=3)),
        **dict.fromkeys(("_softmax", "_log_softmax"), _softmax),
        **dict.fromkeys(("_softmax_backward_data", "_log_softmax_backward_data"), partial(_passes, count=3)),
    },
    WorkKind.REDUCTION: dict.fromkeys(("sum", "mean", "amax", "amin"), _reduction),
    WorkKind.ELEMENTWISE: {
        **{name: partial(_elementwise, arity=arity) for name, arity in _ARITIES.items()},
        **{f"{name}_": partial(_in_place, arity=arity) for name, arity in _ARITIES.items()},
        **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), partial(_elementwise, arity=2, output_width=1)),
        **dict.fromkeys(("fill_", "zero_"), partial(_in_place, arity=1, overwrites=True)),
    },
    WorkKind.COPY: {"copy_": partial(_in_place, arity=2, overwrites=True)},
}
_FORMULAS = _WHOLE_CALLS | {name: formula for some in _BY_KIND.values() for name, formula in some.items()}
_KINDS_BY_NAME = {
    WorkKind.ELEMENTWISE: "triton_(poi|for)_|aten::_foreach_(?!norm|copy)",
    WorkKind.REDUCTION: "triton_(per|red)_",
    WorkKind.MATMUL: r"triton_tem_|aten::_?([a-z]*mm|(add)?mv|(int|scaled|grouped|addmm)_\w+)$",
    WorkKind.NORMALISATION: r"\w+::\w*((layer|batch|group|rms)_?norm|softmax)",
    WorkKind.COPY: r"aten::(cat|_to_copy|clone|contiguous|_foreach_copy_)$",
    WorkKind.CAST: r"\w+::\w*dtype_cast$",
}


@cache
def kind_of(operator: str) -> WorkKind:
    shared = family(operator).removesuffix(" backward")
    if shared in ("attention", "convolution"):
        return WorkKind[shared.upper()]
    listed = (kind for kind, formulas in _BY_KIND.items() if _bare(operator) in formulas)
    named = (kind for kind, pattern in _KINDS_BY_NAME.items() if re.match(pattern, operator))
    return next(listed, None) or next(named, WorkKind.OTHER)


def counts_whole(operator: str) -> bool:
    """Whether everything that runs inside this operator counts as its work, as for a matmul or a convolution."""
    return _bare(operator) in _WHOLE_CALLS


def reads_scalars(operator: str) -> bool:
    """Whether the operator's formula needs its scalar arguments.

    Other scalars are ignored, because one such as a learning rate would make every call a workload of its own.
    """
    return counts_whole(operator) or _FORMULAS.get(_bare(operator)) in (_softmax, _reduction)


def problem_of(operator: str, call: Arguments) -> Problem:
    """Apply the operator's formula. The result is empty if it has none, or the arguments do not fit it."""
    formula = _FORMULAS.get(_bare(operator))
    try:
        return formula(call) if formula and min(map(min, filter(None, call.dims))) > 0 else Problem()
    except NOT_THAT_FORMULA:
        return Problem()


def layouts_of(operator: str, call: Arguments) -> list[str]:
    """The memory layouts of a matrix operator's two main inputs, skipping a leading bias or gradient."""
    first = int("add" in operator or "backward" in operator)
    return list(map(_layout, call.dims[first : first + 2], call.strides[first:]))


def _layout(shape: Shape, strides: Shape) -> str:
    """The order of a tensor's axes in memory; empty if it was not recorded."""
    if len(strides) != len(shape) or len(shape) < 2:
        return ""
    steps = [stride for size, stride in zip(shape, strides, strict=True) if size > 1 and stride]
    if steps == sorted(steps, reverse=True):
        return "contiguous"
    if len(shape) > 3 and strides[1] == 1:
        return "channels last"
    return "transposed" if strides[-2] == 1 else "permuted"


def _bare(operator: str) -> str:
    return operator[6:] if operator.startswith("aten::") else ""
