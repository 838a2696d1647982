"""Treats the CPU as the device in a run that has no other: each operator's self time becomes a kernel."""

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import Interner, pick
from compare_backend.model.nesting import nest_some, self_durations
from compare_backend.model.trace import DeviceWork, Kind, Messages, Role, Trace
from compare_backend.parsers.collectives import hands_over, host_collective, numbered, tensor_size
from compare_backend.parsers.names.compiled_code import REGION_LABEL


def with_operators_as_work(trace: Trace) -> Trace:
    host, text = trace.host, Interner(*trace.text)
    collective = trace.map_text(host.name, lambda name: text.id(host_collective(name)), np.int32)
    # Compiled C++ kernels are not recorded, and in inference no operator encloses them. So the region counts as one.
    is_region = trace.map_text(host.name, lambda name: name.startswith(REGION_LABEL), bool)
    is_operator = (np.isin(host.role, (Role.OPERATOR, Role.AUTOGRAD)) | is_region) & (collective == 0)
    own = self_durations(host.start, host.end, nest_some(host.start, host.end, host.thread, is_operator))
    # An operator that only hands a collective over and waits would count that collective's time twice.
    rows = np.flatnonzero((is_operator & ~trace.map_text(host.name, hands_over, bool)) | (collective > 0))
    # A collective runs on a thread of its own, which no operator encloses.
    launch = np.where(is_operator[rows], rows, -1)
    sent = rows[collective[rows] > 0]
    sizes = [tensor_size(trace.text[host.shapes[row]], trace.text[host.dtypes[row]]) for row in sent.tolist()]
    work = DeviceWork.of(
        len(rows),
        start=host.start[rows],
        end=host.end[rows],
        duration=own[rows],
        kind=np.where(is_operator[rows], Kind.COMPUTE, Kind.COMMUNICATION),
        stream=host.thread[rows],
        launch=launch,
        shapes=pick(host.shapes, launch, 0),
        collective=collective[rows],
        message=numbered(collective[rows] > 0),
        **dict.fromkeys(("name", "label", "type"), host.name[rows]),
    )
    return replace(trace, text=np.array(text.values(), object), work=work, messages=Messages.of(len(sent), size=sizes))
