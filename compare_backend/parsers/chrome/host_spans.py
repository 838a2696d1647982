"""Builds the table of host calls from a Chrome trace. PyTorch writes them alike for every device."""

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import order_by, pick
from compare_backend.model.trace import HostSpans, Role, map_text
from compare_backend.parsers.chrome.events import FRAME_CATEGORY, RANGE_CATEGORY, Spans
from compare_backend.parsers.chrome.flows import pair_flows
from compare_backend.parsers.chrome.reader import ChromeTrace
from compare_backend.parsers.names.host_roles import annotation_role, role_by_name

_SHARED = ("start", "name", "shapes", "dtypes", "strides", "scalars", "stack", "sequence", "forward_thread", "kernel")


def host_spans(trace: ChromeTrace, spans: Spans, runtime_calls: np.ndarray | None = None) -> HostSpans:
    """`spans` as host spans, row for row, with backward nodes linked to their forward operators."""
    strings = trace.text.values()
    role = map_text(strings, spans.name, role_by_name, np.int8)
    annotations = trace.among(spans.category, "user_annotation", RANGE_CATEGORY)
    role[annotations] = map_text(strings, spans.name[annotations], annotation_role, np.int8)
    role[trace.among(spans.category, FRAME_CATEGORY)] = Role.MODULE
    if runtime_calls is not None:
        role[runtime_calls] = Role.RUNTIME
    host = HostSpans.of(
        len(spans),
        end=spans.start + spans.duration,
        thread=spans.track,
        role=role,
        **{name: getattr(spans, name) for name in _SHARED},
    )
    operators = outermost_first(spans, np.isin(role, (Role.OPERATOR, Role.AUTOGRAD)))
    places = spans.track[operators], spans.start[operators]
    forward = np.full(len(spans), -1)
    forward[operators] = pick(operators, pair_flows(trace, "fwdbwd", "forward_backward").sources_of(*places, places))
    return replace(host, forward=forward)


def outermost_first(spans: Spans, chosen: np.ndarray) -> np.ndarray:
    """The chosen rows, ordered so that of two spans that start together the inner one comes last."""
    rows = np.flatnonzero(chosen)
    return rows[order_by(spans.start[rows], -spans.duration[rows], spans.external_id[rows])]
