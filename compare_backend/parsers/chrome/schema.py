"""The fields of an event that are decoded. All others are skipped, which is what makes reading fast."""

from typing import Any, ClassVar, Literal

import msgspec

_ABSENT = msgspec.Raw(b'""')


class CannArgs(msgspec.Struct, gc=False):
    """The arguments of events without a category, which Ascend's runtime and devices write.

    Users may put anything under any key, so no type is insisted on. An absent number is what its column holds for
    "none". The fields are in the order in which they are written, since the decoder looks for each after the last.
    """

    level: Any = None
    model: Any = msgspec.field(default=None, name="Model Id")
    task_type: Any = msgspec.field(default="", name="Task Type")
    task_id: Any = msgspec.field(default=-1, name="Task Id")
    connection_id: Any = -1
    collective_model: Any = msgspec.field(default=-1, name="model id")
    event_type: Any = None
    rank_size: Any = None
    data_type: Any = ""
    count: Any = None


class Args(CannArgs, gc=False):
    """The arguments of any event."""

    reserved: Any = msgspec.field(default=0, name="Total Reserved")
    allocated: Any = msgspec.field(default=-1, name="Total Allocated")
    size: Any = msgspec.field(default=0, name="Bytes")
    address: Any = msgspec.field(default=-1, name="Addr")
    device: Any = msgspec.field(default=-1, name="Device Id")
    external_id: Any = msgspec.field(default=-1, name="External id")
    correlation: Any = -1
    kernel: Any = ""
    sequence: Any = msgspec.field(default=-1, name="Sequence number")
    forward_thread: Any = msgspec.field(default=0, name="Fwd thread id")
    stack: Any = msgspec.field(default="", name="Call stack")
    scalars: msgspec.Raw = msgspec.field(default=_ABSENT, name="Concrete Inputs")
    dtypes: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input type")
    strides: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Strides")
    shapes: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Dims")
    correlation_id: Any = -1
    collective: Any = msgspec.field(default="", name="Collective name")
    elements_in: Any = msgspec.field(default=None, name="In msg nelems")
    elements_out: Any = msgspec.field(default=None, name="Out msg nelems")
    group_size: Any = msgspec.field(default=None, name="Group size")
    dtype: Any = ""
    group: Any = msgspec.field(default="", name="Process Group Name")
    serial: Any = msgspec.field(default=None, name="Seq")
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


class _CannEvent(Event, gc=False):
    """An `Event` of Ascend's runtime or devices, which needs only a third of the arguments."""

    ph: Literal["", "X", "C", "s", "f"] = ""
    cat: Literal["", "HostToDevice"] = ""
    args: CannArgs | None = None  # type: ignore[assignment]


class _PythonCall(msgspec.Struct, gc=False):
    """An `Event` that is a Python frame. Its arguments are never used, so they are skipped, which is quicker."""

    ph: Literal["X"]
    cat: Literal["python_function"]
    name: str
    pid: int
    tid: int
    ts: int | float | str
    dur: int | float
    args: ClassVar[None] = None


class _Counter(msgspec.Struct, gc=False):
    """A sample of a hardware counter, which nothing uses."""

    ph: Literal["C"]


class _Stamp(msgspec.Struct, gc=False):
    ts: msgspec.Raw = _ABSENT


EVENTS = msgspec.json.Decoder(list[Event])
PYTHON_CALLS = msgspec.json.Decoder(list[_PythonCall])
COUNTERS = msgspec.json.Decoder(list[_Counter])
CANN_EVENTS = msgspec.json.Decoder(list[_CannEvent])
STAMPS = msgspec.json.Decoder(list[_Stamp])
