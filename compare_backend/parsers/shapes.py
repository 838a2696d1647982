"""Parses the text in which profilers record a call's input shapes, element types and scalar arguments."""

import re
from contextlib import suppress

from compare_backend.model.operands import ELEMENT_BYTES, Scalar
from compare_backend.model.shapes import Dims

MAX_INPUTS_BYTES = 1 << 20  # of one call; a list of ten thousand tensors takes a fifth of it
OVERSIZED_INPUTS = f"the shapes or arguments of one call are larger than the limit of {MAX_INPUTS_BYTES >> 20} MB"

_INNERMOST_LIST = re.compile(r"\[([^\[\]]*)\]")
_SIZE = re.compile(r"-?\d{1,18}")
_ARGUMENT = re.compile(r"""["']([^"']*)["']|(\[[^\[\]"']*\]|[^\s,\[\]"']+)""")
_DTYPE_DECORATION = re.compile(r"c10::|torch\.|^dt_|(?<=float8).*")
_DTYPES = {
    spelling: name
    for name, spellings in {
        "float32": ("float", "fp32"),
        "float64": ("double", "fp64"),
        "float16": ("half", "fp16"),
        "bfloat16": ("bf16", "bfp16"),
        "float8": ("hifloat8", "hif8", "fp8e4m3", "fp8e5m2"),
        "int64": ("long", "long int", "long long", "__int64"),
        "int32": ("int",),
        "int16": ("short", "short int"),
        "int8": ("char", "signed char"),
        "uint64": ("unsigned long", "long unsigned int"),
        "uint32": ("unsigned int",),
        "uint16": ("unsigned short", "short unsigned int"),
        "uint8": ("byte", "unsigned char"),
        "complex32": ("complex<half>", "complexhalf"),
        "complex64": ("complex<float>", "complexfloat"),
        "complex128": ("complex<double>", "complexdouble"),
    }.items()
    for spelling in spellings
}


def parse_dims(text: str) -> Dims:
    """Parse the shapes of a call's inputs. Kineto writes `[[2, 3], [], [3]]`, and Ascend `2,3;;3`."""
    if text in ("", "[]"):
        return ()
    inputs = _INNERMOST_LIST.findall(text) if text.startswith("[") else text.split(";")
    return tuple(tuple(map(int, _SIZE.findall(sizes))) for sizes in inputs)


def dtype_name(recorded: str) -> str:
    """Return `bfloat16` for `c10::BFloat16` or `DT_BF16`, and "" for what is no known element type."""
    bare = _DTYPE_DECORATION.sub("", recorded.strip().lower())
    return bare if bare in ELEMENT_BYTES else _DTYPES.get(bare, "")


def parse_dtypes(text: str) -> tuple[str, ...]:
    return tuple(map(dtype_name, _arguments(text)))


def parse_scalars(text: str) -> tuple[Scalar, ...]:
    return tuple(map(_scalar, _arguments(text)))


def _arguments(text: str) -> list[str]:
    """Split a list of arguments. Kineto writes `['float', '']` or `['', 1]`, and Ascend `float;`."""
    if text.startswith("["):
        return [quoted or bare for quoted, bare in _ARGUMENT.findall(text[1:-1])]
    return text.split(";") if text else []


def _scalar(text: str) -> Scalar:
    if text.startswith("["):
        items = [_scalar(item.strip("[] ")) for item in text.split(",") if item.strip("[] ")]
        whole = tuple(item for item in items if isinstance(item, int))
        return whole if len(whole) == len(items) else None
    if text in ("", "True", "False"):
        return text == "True" if text else None
    with suppress(ValueError):
        return int(text) if _SIZE.fullmatch(text) else float(text)
    return None
