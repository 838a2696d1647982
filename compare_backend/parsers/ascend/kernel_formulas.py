"""Works out the FLOPs and bytes of an Ascend kernel from the shapes that it records.

Those shapes are often in a blocked format such as FRACTAL_NZ, which splits and pads the axes.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import cache
from math import prod
from typing import NamedTuple

from compare_backend.model import problems
from compare_backend.model.problems import NOT_THAT_FORMULA, Problem, WorkKind, width
from compare_backend.model.shapes import Dims, Shape

_BLOCKED = ("NC1HWC0", "FRACTAL")
_KINDS = {
    WorkKind.MATMUL: r"\w*Mat[Mm]ul\w*|Gemm\w*",
    WorkKind.CONVOLUTION: r"(Depthwise)?Conv[23]D[A-Za-z0-9]*",
    WorkKind.ATTENTION: r"\w*Attention\w*",
    WorkKind.NORMALISATION: r"\w*((Layer|Batch|Group|Rms)Norm|Softmax|BNTraining)\w*",
    WorkKind.REDUCTION: r"Reduce[A-Z]\w*",
    WorkKind.ELEMENTWISE: r"(Add|Sub|Mul|Muls|Adds|RealDiv|Div|Neg|Axpy|Pow|Square|Sqrt|Rsqrt|Exp|Tanh|Sigmoid|Relu|"
    r"Gelu|FastGelu|Swish|Silu|SwiGlu|RotaryPositionEmbedding)(Grad)?(V\d)?",
    WorkKind.COPY: r"TransData|TransposeD?|TensorMove|ConcatD?",
    WorkKind.CAST: r"Cast",
}
_PARTS = {
    "": problems.FORWARD,
    "BackpropInput": problems.INPUT_GRADIENT,
    "BackpropFilter": problems.WEIGHT_GRADIENT,
}


class Kernel(NamedTuple):
    type: str
    inputs: Dims
    outputs: Dims
    dtypes: tuple[str, ...]  # of the inputs, like `formats`
    formats: list[str]

    def is_blocked(self, place: int) -> bool:
        return self.formats[place].startswith(_BLOCKED)

    @property
    def layouts(self) -> list[str]:
        return [name.partition(":")[0] if name.startswith(_BLOCKED) else name and "ND" for name in self.formats]


@cache
def kind_of(kernel_type: str) -> WorkKind:
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, kernel_type)), WorkKind.OTHER)


def plain_shapes(kernels: Iterable[Kernel]) -> dict[Shape, Shape]:
    """Map blocked shapes to the plain ones they stand for, where the capture's conversions leave no doubt."""
    seen: dict[Shape, set[Shape]] = {}
    for kernel in kernels:
        if kernel.type == "TransData" and kernel.inputs and kernel.outputs:
            blocked, plain = (kernel.inputs[0], kernel.outputs[0])[:: 1 if kernel.is_blocked(0) else -1]
            seen.setdefault(blocked, set()).add(plain)
    return {blocked: plain.pop() for blocked, plain in seen.items() if len(plain) == 1}


def problem_of(kernel: Kernel, plain: Mapping[Shape, Shape]) -> Problem:
    """Return the size of the kernel's computation, such as its FLOPs and bytes. It is empty if no formula fits."""
    try:
        if min(map(min, filter(None, kernel.inputs + kernel.outputs))) <= 0:
            return Problem()
        if re.fullmatch(r"(Batch)?MatMul(V\d)?", kernel.type):
            return _matmul(kernel, plain)
        if named := re.fullmatch(r"Conv2D(BackpropInput|BackpropFilter|)D?", kernel.type):
            return _convolution(kernel, plain, _PARTS[named[1]])
        if re.fullmatch(r"FlashAttentionScore(Grad)?", kernel.type):
            return _attention(kernel)
        return _streamed(kernel)
    except NOT_THAT_FORMULA:
        return Problem()


def _matmul(kernel: Kernel, plain: Mapping[Shape, Shape]) -> Problem:
    def matrix(shape: Shape, blocked: bool) -> Shape:
        if not blocked:
            return shape
        return plain.get(shape) or (*shape[:-4], shape[-3] * shape[-2], shape[-4] * shape[-1])

    left, right = (matrix(kernel.inputs[place], kernel.is_blocked(place)) for place in (0, 1))
    m, n = matrix(kernel.outputs[0], kernel.is_blocked(0))[-2:]  # transposes are not recorded
    bias = sum(map(prod, filter(None, kernel.inputs[2:3])))
    left, right = (*left[:-2], m, prod(left[-2:]) // m), (*right[:-2], prod(right[-2:]) // n, n)
    return problems.matmul(left, right, kernel.dtypes[0], bias)


def _convolution(kernel: Kernel, plain: Mapping[Shape, Shape], part: int) -> Problem:
    places = [place for place, shape in enumerate(kernel.inputs) if len(shape) >= 4]
    first, second, output = *(kernel.inputs[place] for place in places), kernel.outputs[0]
    source, weight, result = {
        problems.FORWARD: (first, second, output),
        problems.INPUT_GRADIENT: (output, first, second),
        problems.WEIGHT_GRADIENT: (first, output, second),
    }[part]
    if len(source) == 5:
        if any(shape[1] == 1 and shape not in plain for shape in (source, result)):  # it may be mostly padding
            return Problem()
        source, result = (plain.get(s) or (s[0], s[1] * s[4], s[2], s[3]) for s in (source, result))
        weight = plain.get(weight, weight)
    elif "NHWC" in kernel.formats:
        return Problem()
    return problems.convolution(source, prod(weight), result, kernel.dtypes[places[0]], part)


def _attention(kernel: Kernel) -> Problem:
    """Size an attention kernel by its softmax statistics, which are always (batch, heads, queries, 8)."""
    backward, (query, key, value) = kernel.type.endswith("Grad"), kernel.inputs[:3]
    statistics = [s for s in (kernel.inputs[4:] if backward else kernel.outputs) if len(s) == 4 and s[3] == 8]
    batch, heads, queries, _ = statistics[0]
    depth, keys = prod(query) // (batch * heads * queries), key[query.index(queries)]
    key_heads = prod(key) // (batch * keys * depth)
    key, value = ((batch, key_heads, keys, prod(shape) // (batch * key_heads * keys)) for shape in (key, value))
    masked = any(shape and dtype in ("bool", "uint8") for shape, dtype in zip(kernel.inputs, kernel.dtypes))  # noqa: B905
    causal = None if masked else False
    return problems.attention((batch, heads, queries, depth), key, value, kernel.dtypes[0], backward, causal)


def _streamed(kernel: Kernel) -> Problem:
    """Count the bytes that a memory-bound kernel reads and writes. Output types are not recorded, so casts get none."""
    if kind_of(kernel.type) in (WorkKind.OTHER, WorkKind.CAST, *problems.MATRIX_KINDS) or not kernel.outputs:
        return Problem()
    tensors = [(prod(shape), width(kernel.dtypes[place])) for place, shape in enumerate(kernel.inputs) if shape]
    read = sum(count * size for count, size in tensors)
    written = sum(map(prod, filter(None, kernel.outputs))) * max(tensors)[1]
    return Problem(bytes=float(read + written) if all(size for _, size in tensors) else 0)
