"""What a call computes, in terms that hold for every vendor: its size, its FLOPs and the bytes that it must move."""

from __future__ import annotations

from enum import IntEnum
from math import prod
from typing import NamedTuple

from compare_backend.model.operands import ELEMENT_BYTES
from compare_backend.model.shapes import Dims, Shape

FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT, BOTH_GRADIENTS = range(4)
NOT_THAT_FORMULA = (ArithmeticError, LookupError, TypeError, ValueError)  # what a record of another form raises


class WorkKind(IntEnum):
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
    """Zero and empty stand for what is not known. Bytes are the inputs and outputs, each once: a lower bound."""

    size: Dims = ()
    flops: float = 0
    bytes: float = 0


def width(dtype: str) -> int:
    return ELEMENT_BYTES.get(dtype, 0)


def matmul(left: Shape, right: Shape, dtype: str, bias: int = 0, output_width: int | None = None) -> Problem:
    """Of [..., M, K] and [..., K, N]. Its size is (batch, M, N, K)."""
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
    """Its size is the input, the output, and (weights, which pass)."""
    slid_over = source if transposed else result
    passes, operands = 1 + (part == BOTH_GRADIENTS), prod(source) + weights
    flops = 2.0 * slid_over[0] * prod(slid_over[2:]) * weights * passes
    return Problem((source, result, (weights, part)), flops, float((prod(result) + operands * passes) * width(dtype)))


def attention(query: Shape, key: Shape, value: Shape, dtype: str, backward: bool, causal: bool | None) -> Problem:
    """Of [B, H, S, D] each. Its size is (B, H, queries, keys, D) and (which pass,). None is an unrecorded mask."""
    (batch, heads, queries, depth), keys, value_depth = query, key[2], value[3]
    flops = 2.0 * batch * heads * queries * keys * (3 * depth + 2 * value_depth if backward else depth + value_depth)
    share = 0 if causal is None else 0.5 if causal and queries == keys else 1
    elements = prod(query) + prod(key) + prod(value) + batch * heads * queries * value_depth
    size = (batch, heads, queries, keys, depth), (BOTH_GRADIENTS if backward else FORWARD,)
    return Problem(size, flops * share, float(elements * (1 + backward) * width(dtype)))


def broadcast(shapes: list[Shape]) -> Shape:
    rank = max(map(len, shapes))
    axes = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(max(sizes) if min(sizes) else 0 for sizes in axes)


def size_text(kind: int, size: Dims, inputs: Dims) -> str:
    """A problem as its field writes it; for other work, the shapes of its first inputs."""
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
