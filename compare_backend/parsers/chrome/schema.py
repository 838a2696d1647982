"""The fields of an event that are decoded. All others are skipped, which is what makes reading fast."""

from typing import Any, ClassVar, Literal

import msgspec

_ABSENT = msgspec.Raw(b'""')


class Args(msgspec.Struct, gc=False):
    """Users may put anything under any key, so no type is insisted on here."""

    correlation: Any = None
    correlation_id: Any = None
    external_id: Any = msgspec.field(default=None, name="External id")
    sequence: Any = msgspec.field(default=None, name="Sequence number")
    forward_thread: Any = msgspec.field(default=None, name="Fwd thread id")
    shapes: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Dims")
    dtypes: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input type")
    strides: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Strides")
    scalars: msgspec.Raw = msgspec.field(default=_ABSENT, name="Concrete Inputs")
    kernel: Any = ""
    stack: Any = msgspec.field(default="", name="Call stack")
    collective: Any = msgspec.field(default="", name="Collective name")
    elements_in: Any = msgspec.field(default=None, name="In msg nelems")
    elements_out: Any = msgspec.field(default=None, name="Out msg nelems")
    dtype: Any = ""
    group: Any = msgspec.field(default="", name="Process Group Name")
    group_size: Any = msgspec.field(default=None, name="Group size")
    serial: Any = msgspec.field(default=None, name="Seq")
    count: Any = None
    data_type: Any = ""
    rank_size: Any = None
    connection_id: Any = None
    model: Any = msgspec.field(default=None, name="Model Id")
    collective_model: Any = msgspec.field(default=None, name="model id")
    event_type: Any = None
    task_type: Any = msgspec.field(default="", name="Task Type")
    task_id: Any = msgspec.field(default=None, name="Task Id")
    size: Any = msgspec.field(default=None, name="Bytes")
    address: Any = msgspec.field(default=None, name="Addr")
    device: Any = msgspec.field(default=None, name="Device Id")
    reserved: Any = msgspec.field(default=None, name="Total Reserved")
    allocated: Any = msgspec.field(default=None, name="Total Allocated")
    level: Any = None
    name: Any = None
    labels: Any = None
    sort_index: Any = None


NO_ARGS = Args()


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str | None = ""
    name: str | None = ""
    pid: int | float | str | None = ""
    tid: int | float | str | None = ""
    ts: int | float | str | None = None
    dur: int | float | str | None = None
    id: int | float | str | None = None
    args: Args | None = None


class _PythonCall(msgspec.Struct, gc=False):
    """An `Event` that is a Python frame. Its arguments are never used, so they are skipped, which is quicker."""

    ph: Literal["X"]
    cat: Literal["python_function"]
    name: str
    pid: int
    tid: int
    ts: int | float
    dur: int | float
    args: ClassVar[None] = None


class _Stamp(msgspec.Struct, gc=False):
    ts: msgspec.Raw = _ABSENT


EVENTS = msgspec.json.Decoder(list[Event])
PYTHON_CALLS = msgspec.json.Decoder(list[_PythonCall])
STAMPS = msgspec.json.Decoder(list[_Stamp])
