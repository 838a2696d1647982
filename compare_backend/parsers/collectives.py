"""One name for each kind of collective, whichever library ran it."""

import re

_KINDS = re.compile(
    "reducescatter|allreduce|allgather|alltoallv|alltoall|broadcast|batchsendrecv|sendrecv|barrier|"
    "reduce|scatter|gather|send|receive|recv"
)
_SAME_AS = {"batchsendrecv": "sendrecv", "recv": "receive", "alltoallv": "alltoall"}


def collective_kind(name: str) -> str:
    """`allreduce` for `hcom_allReduce__586_0_1`, `ncclKernel_AllReduce_RING` or `c10d::allreduce_`; else empty."""
    found = _KINDS.search(name.partition("(")[0].rpartition("/")[2].lower().replace("_", ""))
    return _SAME_AS.get(found[0], found[0]) if found else ""
