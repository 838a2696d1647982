"""Attaches Ascend's own analysis of each collective (waiting, transit, bytes) to that collective's device work."""

import re
from dataclasses import replace

import numpy as np

from compare_backend.model.columns import find_rows, group, occurrence, pick
from compare_backend.model.trace import DeviceWork, Kind, Messages, map_text
from compare_backend.parsers.ascend.side_files import CollectiveRecord
from compare_backend.parsers.collectives import numbered
from compare_backend.parsers.finishing.assembly import Draft

_NUMBERED = re.compile(r"__(\d+)_(\d{1,15})(_\d+)?$")  # hcom_allReduce__<group's hash>_<serial>_<iteration>
_LINKS = ("RDMA", "HCCS", "PCIE", "SIO")  # SDMA repeats the traffic of the last three
_LARGEST = 2.0**53


def record_of(draft: Draft, rows: np.ndarray, records: list[CollectiveRecord]) -> np.ndarray:
    """Return the record of each of these collectives, or -1. Names can recur, so both are taken in order of time."""
    order = np.argsort(draft.work.start[rows], kind="stable")
    names = draft.text.ids(record.name for record in records), draft.work.name[rows[order]]
    found = np.empty(len(rows), np.int64)
    found[order] = find_rows(*((ids, occurrence(group(ids)[0])) for ids in names))
    return found


def with_messages(draft: Draft, records: list[CollectiveRecord]) -> tuple[DeviceWork, Messages]:
    """Return the work and a table with one message for each collective. Sizes come from the draft's own messages."""
    work, text, strings = draft.work, draft.text, draft.text.values()
    chosen = work.kind == Kind.COMMUNICATION
    rows = np.flatnonzero(chosen)
    record = record_of(draft, rows, records)

    def amounts(values: list[float]) -> np.ndarray:
        return pick(np.rint(np.clip(np.array(values) * 1e6, 0, _LARGEST)), record)

    def part(name: str, index: int) -> str:
        return found[index] if (found := _NUMBERED.search(name)) else ""

    traffic = [[link for name, link in one.traffic.items() if name in _LINKS] for one in records]
    hashed = map_text(strings, work.name[rows], lambda name: text.id(part(name, 1)), np.int32)
    stated = pick(text.ids(one.group for one in records), record, 0)
    messages = Messages.of(
        len(rows),
        size=pick(draft.messages.size, work.message[rows]),
        group_size=pick(draft.messages.group_size, work.message[rows]),
        group=np.select([stated > 0, hashed > 0], [stated, hashed], work.group[rows]),
        serial=map_text(strings, work.name[rows], lambda name: int(part(name, 2) or -1), np.int64),
        wait=amounts([one.wait_ms for one in records]),
        transit=amounts([one.transit_ms for one in records]),
        link_bytes=amounts([sum(megabytes for megabytes, _ in links) for links in traffic]),
        link_time=amounts([sum(time for _, time in links) for links in traffic]),
    )
    return replace(work, message=numbered(chosen)), messages
