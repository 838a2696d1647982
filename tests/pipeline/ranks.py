"""Synthetic jobs, and ways to read their results."""

import gzip
import json

from tests.captures import SAMPLES
from tests.synthetic import Kineto

GPT = SAMPLES / "gpt"


def rank_trace(path, rank=None, *, attention=10, mlp=20, collective=5, stall=0, world_size=None, lost=False):
    """Three steps of two modules and an all-reduce, one after the other. Times are milliseconds.

    `stall` is spread evenly over ten host calls, so a longer one is what a slower host gives.
    """
    trace = Kineto(rank)
    if world_size:
        trace.header["distributedInfo"]["world_size"] = world_size
    for step in range(3):
        with trace.step(step):
            with trace.module("Net_0"):
                for name, time in (("Attention_0", attention), ("Mlp_0", mlp)):
                    with trace.module(name):
                        trace.op("aten::mm", time * 1000)
            if stall:
                with trace.span("cuda_runtime", "cudaDeviceSynchronize"):
                    trace.synchronize()
                for call in range(10):
                    with trace.annotation(f"stage_{'abcdefghij'[call]}"):
                        trace.wait(stall * 100 - 2)
            trace.op("c10d::allreduce_", collective * 1000, kernel="ncclDevKernel_AllReduce_Sum_f32_RING_LL")
            with trace.span("cuda_runtime", "cudaDeviceSynchronize"):
                trace.synchronize()
    if lost:  # the launches remain
        trace.events = [event for event in trace.events if event["name"] != "mm_kernel" or event["ts"] < 20_000]
    return trace.write(path)


def job(folder, ranks, **changed):
    """`rank2={"mlp": 30}` changes one rank, and `every={...}` all."""
    for rank in ranks:
        rank_trace(folder / f"rank{rank}.json", rank, **changed.get("every", {}) | changed.get(f"rank{rank}", {}))
    return folder


def with_rank(sample, path, rank):
    """A copy of a sample's trace that records `rank`, if any."""
    text = gzip.decompress((GPT / sample / "rank0.pt.trace.json.gz").read_bytes())
    if rank is not None:
        text = text.replace(b"{", b'{"distributedInfo": %s,' % json.dumps({"rank": rank}).encode(), 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text, 1))


def found(result):
    return {(finding.rank, finding.name, finding.timing) for finding in result.findings}


def by_rank(result, column):
    """The column's filled cells."""
    table = result.tables["Ranks"]
    return table.set_index("Rank")[column].dropna().to_dict()


def warned(result, *words):
    return any(all(word in warning for word in words) for warning in result.warnings)
