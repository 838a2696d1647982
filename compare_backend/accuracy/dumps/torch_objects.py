"""Interprets the pickle in a file from `torch.save`, without running its code, to find the tensors in it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from compare_backend.model.inert_pickle import Inert, load_inert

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
    "Untyped": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "QInt8": "int8",
    "QUInt8": "uint8",
    "QInt32": "int32",
}
_NPU_FORMAT = "npu_format_/"
_UNTILED_NPU_FORMATS = {0: "NCHW", 1: "NHWC", 2: "ND", 30: "NCDHW"}  # by CANN's aclFormat
_UNREADABLE = {"_rebuild_sparse": "sparse", "_rebuild_qtensor": "quantised", "_rebuild_nested": "nested"}
_MODULE_MEMBERS = ("_parameters", "_buffers", "_modules")  # no part of a name in `state_dict()`
_SIMPLE_VALUES = (
    *("torch.device", "torch.torch_version.TorchVersion", "_codecs.encode"),
    *("numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"),
    *(f"{module}.{name}" for module in ("builtins", "__builtin__") for name in ("bytes", "complex")),
)


class Storage(NamedTuple):
    """A flat run of values in the file, which several tensors may share."""

    key: str
    dtype: str
    size: int


class StorageView(NamedTuple):
    """A tensor as torch pickles it: an offset, shape and strides into a storage."""

    storage: str = ""
    dtype: str = "unknown"
    offset: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    negated: bool = False
    conjugated: bool = False
    problem: str = ""  # why its values cannot be read


def load_objects(stream: IO[bytes]) -> tuple[Any, dict[str, Storage]]:
    """The stream's next pickle with each tensor as a `StorageView`, and the storages that it names."""
    storages: dict[str, Storage] = {}

    def persistent(identity: Any) -> Any:
        if identity[0] == "module":  # the older format keeps a class's source beside it
            return identity[1]
        _, kind, key, _, size, *_ = identity
        name = kind.kind.rpartition(".")[2].removesuffix("Storage")
        return storages.setdefault(key, Storage(key, _STORAGE_DTYPES.get(name, name), size))

    # Made anew for each file, because a pickle can set attributes on whatever it reaches.
    known = {
        "collections.OrderedDict": OrderedDict,
        "torch.Size": tuple,
        "torch._utils._rebuild_tensor": lambda *args: _view(args),
        "torch._utils._rebuild_tensor_v2": lambda *args: _view(args[:4], *args[6:7]),
        "torch._utils._rebuild_tensor_v3": lambda *args: _view(args[:4], args[7] if args[7:] else None, args[6].kind),
        "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
        "torch._utils._rebuild_device_tensor_from_cpu_tensor": lambda tensor, *_: tensor,
        "torch._tensor._rebuild_from_type_v2": lambda *args: _of_subclass(*args),
        "torch_npu.utils.storage._rebuild_npu_tensor": lambda *args: _older_npu_view(args[:4], *args[6:7]),
    }
    return load_inert(stream, known, persistent), storages


def named_contents(content: Any) -> Iterator[tuple[str, StorageView | Inert | None]]:
    """Walk the unpickled contents, and yield each tensor, None and object without tensors under its dotted path."""
    entered: set[int] = set()  # the containers above, and every object so far: objects refer to each other freely
    visits = 0

    def walk(value: Any, keys: tuple[str, ...], in_object: bool) -> Iterator[tuple[str, StorageView | Inert | None]]:
        nonlocal visits
        if (visits := visits + 1) > MAX_ITEMS:
            raise ValueError(f"it holds more than the limit of {MAX_ITEMS} items")
        if isinstance(value, StorageView) or (value is None and not in_object):
            yield ".".join(keys), value
        elif id(value) in entered or isinstance(value, Storage):
            return
        elif isinstance(value, Inert):
            entered.add(id(value))
            if layout := next((word for start, word in _UNREADABLE.items() if start in value.kind), None):
                yield ".".join(keys), StorageView(problem=f"a {layout} tensor is not read; save it as a plain one")
                return
            found = [entry for inner, item in _members(value) for entry in walk(item, (*keys, *inner), True)]
            yield from found or ([] if in_object or value.kind in _SIMPLE_VALUES else [(".".join(keys), value)])
        elif isinstance(value, dict | list | tuple):
            entered.add(id(value))
            for key, item in _entries(value):
                yield from walk(item, (*keys, key), in_object)
            entered.remove(id(value))

    return walk(content, (), False)


def _entries(container: dict[Any, Any] | list[Any] | tuple[Any, ...]) -> Iterable[tuple[str, Any]]:
    if not isinstance(container, dict):
        return ((str(place), item) for place, item in enumerate(container))
    # An object as a key has no name that two runs would share.
    places = enumerate(container.items())
    return ((str(place if isinstance(key, Inert | StorageView) else key), item) for place, (key, item) in places)


def _members(value: Inert) -> Iterable[tuple[tuple[str, ...], Any]]:
    """Return an object's attributes and items. One that is pickled as both, such as a ModelOutput, gives each once."""
    if value.kind.startswith("torch.return_types."):
        return [((), value.arguments[0])]
    state = value.state
    if isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict):  # of a class with slots
        state = {**(state[0] if isinstance(state[0], dict) else {}), **state[1]}
    if value.items or isinstance(state, dict):
        members = {**(state if isinstance(state, dict) else {}), **value.items}
        return [(() if key in _MODULE_MEMBERS else (key,), item) for key, item in _entries(members)]
    return [((), value.arguments if state is None else state)]


def _view(layout: tuple[Any, ...], metadata: dict[str, bool] | None = None, dtype: str = "") -> StorageView:
    storage, offset, shape, strides = layout
    flags = [key for key, raised in (metadata or {}).items() if raised]
    formats = {flag.removeprefix(_NPU_FORMAT) for flag in flags if flag.startswith(_NPU_FORMAT)}
    tiled = sorted(formats - set(_UNTILED_NPU_FORMATS.values()))
    problem = f"it was saved in the NPU's tiled format {tiled[0]}; call .cpu() before saving it" if tiled else ""
    dtype = dtype.removeprefix("torch.") or storage.dtype
    return StorageView(
        storage.key, dtype, offset, tuple(shape), tuple(strides), "neg" in flags, "conj" in flags, problem
    )


def _older_npu_view(layout: tuple[Any, ...], npu_format: int = 2) -> StorageView:
    return _view(layout, {f"{_NPU_FORMAT}{_UNTILED_NPU_FORMATS.get(npu_format, npu_format)}": True})


def _of_subclass(rebuild: Any, subclass: Any, arguments: Any, state: Any) -> Any:
    """Rebuild a tensor subclass. A wrapper such as DTensor becomes an object whose attributes hold the values."""
    tensor = rebuild(*arguments)
    if isinstance(tensor, Inert) and "wrapper_subclass" in tensor.kind:
        tensor = subclass()
        tensor.state = state
    return tensor
