"""What a Chrome trace says about a collective's message."""

from __future__ import annotations

import msgspec
import numpy as np

from compare_backend.model.columns import Interner
from compare_backend.model.trace import Messages
from compare_backend.parsers.chrome.schema import Args, CannArgs
from compare_backend.parsers.chrome.values import id_text
from compare_backend.parsers.collectives import message_size, whole


class Stated(msgspec.Struct, array_like=True):
    """A collective's size, type and group. Few events have these, so they are packed into one text column."""

    collective: str = ""
    elements: int = -1
    dtype: str = ""
    group: str = ""
    group_size: int = -1
    serial: int = -1


def stated_by_kineto(args: Args) -> str:
    elements, group = max(whole(args.elements_in), whole(args.elements_out)), id_text(args.group)
    stated = Stated(str(args.collective), elements, str(args.dtype), group, whole(args.group_size), whole(args.serial))
    return msgspec.json.encode(stated).decode()


def stated_by_ascend(args: CannArgs) -> str:
    stated = Stated(elements=whole(args.count), dtype=str(args.data_type), group_size=whole(args.rank_size))
    return msgspec.json.encode(stated).decode()


def read_stated(ids: np.ndarray, text: Interner[str]) -> tuple[Messages, np.ndarray]:
    """A row for each id in a column of `Stated` texts, and the collective's name."""
    strings = text.values()
    used, rows = np.unique(ids, return_inverse=True)
    stated = [msgspec.json.decode(strings[one] or "[]", type=Stated) for one in used.tolist()]
    messages = Messages.of(
        len(stated),
        size=[message_size(one.elements, one.dtype) for one in stated],
        group=text.ids(one.group for one in stated),
        group_size=[one.group_size for one in stated],
        serial=[one.serial for one in stated],
    )
    return messages.take(rows), text.ids(one.collective for one in stated)[rows]
