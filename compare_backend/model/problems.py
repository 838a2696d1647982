"""Formulas for what a call computes, whichever vendor ran it: its size, its FLOPs and the bytes that it must move."""

from __future__ import annotations

from enum import IntEnum
from math import prod
from typing import NamedTuple

from compare_backend.model.operands import ELEMENT_BYTES
from compare_backend.model.shapes import Dims, Shape

FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT, BOTH_GRADIENTS = range(4)
NOT_THAT_FORMULA = (ArithmeticError, LookupError, TypeError, ValueError)  # what a record of another form raises


class WorkKind(IntEnum):
    """The broad class of an operator or kernel."""

    OTHER = 0
    MATMUL = 1
    CONVOLUTION = 2
    ATTENTION = 3
    NORMALISATION = 4  # with softmax
    REDUCTION = 5
    ELEMENTWISE = 6
    COPY = 7  # with changes of layout
    CAST = 8


MATRIX_KINDS = (WorkKind.MATMUL, WorkKind.CONVOLUTION, WorkKind.ATTENTION)


class Problem(NamedTuple):
    """The size and cost of one call. Zero and empty mean unknown.

    The bytes count each input and output once, so they are a lower bound.
    """

    size: Dims = ()
    flops: float = 0
    bytes: float = 0


def width(dtype: str) -> int:
    """The bytes of one element, or 0 for an unknown type."""
    return ELEMENT_BYTES.get(dtype, 0)


def matmul(left: Shape, right: Shape, dtype: str, bias: int = 0, output_width: int | None = None) -> Problem:
    """The product of [..., M, K] and [..., K, N], with `bias` elements added. Its size is (batch, M, N, K)."""
    (m, k), (inner, n) = left[-2:], right[-2:]
    if k != inner:
        raise ValueError
    batch = prod(broadcast([left[:-2], right[:-2]]))
    if len(right) == 2:
        batch, m = 1, batch * m
    output = (batch * m * n + bias) * (width(dtype) if output_width is None else output_width)
    moved = (prod(left) + prod(right)) * width(dtype) + output
    return Problem(((batch, m, n, k),), 2.0 * batch * m * n * k, float(moved if output else 0))


def convolution(source: Shape, weights: int, result: Shape, dtype: str, part: int, transposed: bool = False) -> Problem:
    """One pass of a convolution with `weights` elements. `part` is `FORWARD`, or says which gradients it computes.

    Its size is the input's shape, the output's shape, and (weights, part).
    """
    slid_over = source if transposed else result
    passes, operands = 1 + (part == BOTH_GRADIENTS), prod(source) + weights
    flops = 2.0 * slid_over[0] * prod(slid_over[2:]) * weights * passes
    return Problem((source, result, (weights, part)), flops, float((prod(result) + operands * passes) * width(dtype)))


def attention(query: Shape, key: Shape, value: Shape, dtype: str, backward: bool, causal: bool | None) -> Problem:
    """One pass of attention over tensors of [B, H, S, D]. Its size is (B, H, queries, keys, D) and (which pass,).

    `causal` is None if it was not recorded, and the FLOPs are then unknown.
    """
    (batch, heads, queries, depth), keys, value_depth = query, key[2], value[3]
    flops = 2.0 * batch * heads * queries * keys * (3 * depth + 2 * value_depth if backward else depth + value_depth)
    share = 0 if causal is None else 0.5 if causal and queries == keys else 1
    elements = prod(query) + prod(key) + prod(value) + batch * heads * queries * value_depth
    size = (batch, heads, queries, keys, depth), (BOTH_GRADIENTS if backward else FORWARD,)
    return Problem(size, flops * share, float(elements * (1 + backward) * width(dtype)))


def broadcast(shapes: list[Shape]) -> Shape:
    """The shape that these shapes broadcast to."""
    rank = max(map(len, shapes))
    axes = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(max(sizes) if min(sizes) else 0 for sizes in axes)


def size_text(kind: int, size: Dims, inputs: Dims) -> str:
    """Write a size in the usual notation, such as `M=8 N=16 K=32`. Work without one shows its first inputs' shapes."""
    if not size:
        shapes = list(filter(None, inputs))
        shapes = list(dict.fromkeys(shapes)) if kind in (WorkKind.COPY, WorkKind.CAST) else shapes
        return ", ".join([*map(_crossed, shapes[:2]), *["..."] * (len(shapes) > 2)])
    if kind == WorkKind.CONVOLUTION:
        passes = ("", ", input gradient", ", weight gradient", ", backward")[size[2][1]]
        return f"{_crossed(size[0])} to {_crossed(size[1])}, {size[2][0]} weights{passes}"
    if kind == WorkKind.ATTENTION:
        return "B={} H={} Sq={} Sk={} D={}".format(*size[0]) + ", backward" * bool(size[1][0])
    return "B={} M={} N={} K={}".format(*size[0]).removeprefix("B=1 ")


def _crossed(shape: Shape) -> str:
    return "x".join(map(str, shape))
