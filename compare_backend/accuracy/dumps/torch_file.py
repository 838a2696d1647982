"""`.pt` files from `torch.save`, read without torch. The pickle can reach only the stand-ins listed here."""

from __future__ import annotations

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from compare_backend.accuracy.dumps.storage import open_archive, reading, stored_tensor
from compare_backend.accuracy.tensors import DTYPES, Tensor

MAX_PICKLE_BYTES = 256 << 20  # names and shapes only; the values are stored beside the pickle
MAX_ITEMS = 1_000_000  # a pickle can refer to one list many times over

_STORAGE_DTYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_IGNORED = (
    *("torch.device", "torch.Tensor", "torch.nn.parameter.Parameter", "torch.torch_version.TorchVersion"),
    *("numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "_codecs.encode"),
    *(f"{module}.{name}" for module in ("builtins", "__builtin__") for name in ("bytes", "complex")),
)


class _View(NamedTuple):
    member: str
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _view(layout: tuple[Any, ...], dtype: str | None, flags: tuple[Any, ...]) -> _View:
    storage, offset, shape, strides = layout
    if any(flags):
        raise ValueError("a tensor has a pending conjugation or negation; call resolve_conj() before saving it")
    return _View(storage[0], dtype or storage[1], offset, tuple(shape), tuple(strides))


def _allowed_globals() -> dict[str, Any]:
    """Made anew for each file, because a pickle can set attributes on whatever it reaches."""

    class Ignored:
        """Takes the place of a value that holds no tensor."""

        def __init__(self, *_: Any) -> None: ...

        def __setstate__(self, _: Any) -> None: ...

    return {
        **dict.fromkeys(_IGNORED, Ignored),
        "torch.return_types": lambda fields, *_: tuple(fields),
        "torch._tensor._rebuild_from_type_v2": lambda rebuild, _class, args, _attributes: rebuild(*args),
        "collections.OrderedDict": OrderedDict,
        "torch.Size": tuple,
        "torch.storage.UntypedStorage": "uint8",
        "torch._utils._rebuild_tensor_v2": lambda *args: _view(args[:4], None, args[6:]),
        "torch._utils._rebuild_tensor_v3": lambda *args: _view(args[:4], args[6], args[7:]),
        "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
        **{f"torch.{name}Storage": dtype for name, dtype in _STORAGE_DTYPES.items()},
        **{f"torch.{dtype}": dtype for dtype in DTYPES},
    }


class _TensorUnpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        self._allowed = _allowed_globals()

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch.return_types":  # the named tuples of torch.max, torch.topk and the like
            return self._allowed[module]
        if f"{module}.{name}" not in self._allowed:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}; only tensors, lists and dicts are loaded")
        return self._allowed[f"{module}.{name}"]

    def persistent_load(self, identity: Any) -> tuple[str, str]:
        _, dtype, member, *_ = identity
        return member, dtype


def read_pt(path: Path) -> dict[str, Tensor | None]:
    """The tensors by their keys, nested ones joined by dots. A file of one bare tensor names it ""."""
    with reading(path, ".pt file"):
        if path.stat().st_size and not zipfile.is_zipfile(path):
            raise ValueError("it is cut short, or not in the zip format that torch.save has written since PyTorch 1.6")
        archive = open_archive(path)  # closed when its tensors are dropped
        index = next((member for member in archive.infolist() if member.filename.endswith("/data.pkl")), None)
        if index is None:
            raise ValueError("it was not written by torch.save")
        if index.file_size > MAX_PICKLE_BYTES:
            raise ValueError(f"its index is larger than the limit of {MAX_PICKLE_BYTES >> 20} MiB")
        folder = index.filename.removesuffix("data.pkl")
        if f"{folder}byteorder" in archive.namelist():
            with archive.open(f"{folder}byteorder") as stream:
                if stream.read(6) != b"little":
                    raise ValueError("it was written on a big-endian machine")
        with archive.open(index) as stream:
            content = _TensorUnpickler(stream).load()

        tensors: dict[str, Tensor | None] = {}
        for count, (name, item) in enumerate(_items(content, ())):
            if count > MAX_ITEMS:
                raise ValueError(f"it holds more than the limit of {MAX_ITEMS} items")
            if name in tensors:
                raise ValueError(f"two of its tensors are named {name!r}")
            if item is None:
                tensors[name] = None
            elif isinstance(item, _View):
                dtype, opener = DTYPES[item.dtype], partial(archive.open, f"{folder}data/{item.member}")
                start = int(item.offset) * dtype.itemsize
                tensors[name] = stored_tensor(path, opener, start, dtype, item.shape, item.strides)
        return tensors


def _items(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    yield ".".join(keys), value
    if isinstance(value, dict | list | tuple) and not isinstance(value, _View):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _items(item, (*keys, str(key)))
