"""Synthetic jobs written step by step. Durations are microseconds."""

from compare_interface import compare
from tests.synthetic import Kineto

ALLREDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"


def recorded(path, step, steps=6):
    """`step(trace, number)` writes one step, at whose end the host waits for the device."""
    trace = Kineto()
    for number in range(steps):
        with trace.step(number):
            step(trace, number)
            trace.synchronize()
    return trace.write(path)


def scripted(folder, step, steps=3, **options):
    """Compares two runs of `step(trace, changed, number)`."""
    base = recorded(folder / "base.json", lambda trace, number: step(trace, False, number), steps)
    return compare(
        base, recorded(folder / "new.json", lambda trace, number: step(trace, True, number), steps), **options
    )


def host_bound(pause, kernel=100, launches=10):
    """A step in which the host takes `pause` before each launch."""

    def step(trace, _):
        for _ in range(launches):
            trace.wait(pause)
            trace.op("aten::mm", kernel)

    return step


def summary(result):
    return repr(result)


def bridge(result):
    return {row.name: round(row.diff_ms * 1000) for row in result.bridge if round(row.diff_ms * 1000)}
