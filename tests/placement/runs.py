"""One made-up model, traced eagerly, replayed, compiled or while it is captured. Times are microseconds."""

from contextlib import ExitStack
from itertools import groupby
from typing import NamedTuple

from compare_interface import compare
from tests.synthetic import Kineto


class Work(NamedTuple):
    modules: tuple
    operator: str
    kernel: str
    time: float
    shapes: list | None = None


def model(blocks=4, rows=64, slow=None):
    """`slow` maps (block, kernel) to a factor."""

    def matmul(modules, kernel, time, width):
        return Work(modules, "aten::mm", kernel, time, [[rows, 32], [32, width]])

    work = [Work(("Net_0", "Embedding_0"), "aten::embedding", "gather", 20)]
    for n in range(blocks):
        block = "Net_0", f"Block_{n}"
        attention, mlp = (*block, f"Attention_{n}"), (*block, f"MLP_{n}")
        own = [
            Work((*block, f"LayerNorm_{n}"), "aten::layer_norm", "layer_norm_kernel", 40, [[rows, 32]]),
            matmul((*attention, f"Linear_{2 * n}"), "gemm_qkv", 200, 96),
            Work(attention, "aten::_flash_attention_forward", "flash", 100, [[rows, 96]]),
            matmul((*mlp, f"Linear_{2 * n + 1}"), "gemm_up", 300, 128),
            Work((*mlp, f"Gelu_{n}"), "aten::tanh", "tanh_kernel", 60, [[rows, 128]]),
            Work((*mlp, f"Gelu_{n}"), "aten::mul", "mul_kernel", 60, [[rows, 128]]),
            Work(mlp, "aten::cumsum", "scan", 50, [[rows, 128]]),
            Work(block, "aten::add", "add_kernel", 30, [[rows, 32]]),
        ]
        work += [one._replace(time=one.time * (slow or {}).get((n, one.kernel), 1)) for one in own]
    return [*work, matmul(("Net_0", "Head_0"), "gemm_head", 150, 1000)]


def renamed(work, old, new, **changes):
    return [one._replace(kernel=new, **changes) if one.kernel == old else one for one in work]


def traced(path, step, steps=3):
    trace = Kineto()
    for number in range(steps):
        with trace.step(number + 1):
            step(trace)
            trace.synchronize()
    return trace.write(path)


def call(trace, work, launch, depth=0):
    for name, inside in groupby(work, lambda one: one.modules[depth : depth + 1]):
        if name:
            with trace.module(*name):
                call(trace, inside, launch, depth + 1)
            continue
        for one in inside:
            with trace.operator(one.operator, one.shapes):
                launch(one)


def eager(path, work, frames=True):
    work = work if frames else [one._replace(modules=()) for one in work]
    return traced(path, lambda trace: call(trace, work, lambda one: trace.kernel(one.kernel, one.time)))


def replay(trace, work):
    first = trace.kernel(work[0].kernel, work[0].time, api="cudaGraphLaunch")
    for one in work[1:]:
        trace.kernel(one.kernel, one.time, api=None)["args"] = first["args"]


def replayed(path, work, times=1):
    return traced(path, lambda trace: [replay(trace, work) for _ in range(times)])


def bare(path, work, steps=3):
    return traced(path, lambda trace: [trace.kernel(one.kernel, one.time) for one in work], steps)


def compiled(path, work, inside=lambda one: 1):
    """Neighbours for which `inside` is equally true lie in one region, and keep that many of their module frames."""

    def step(trace):
        for frames, some in groupby(work, lambda one: one.modules[: inside(one)] if inside(one) else None):
            with ExitStack() as around:
                if frames:
                    for name in frames:
                        around.enter_context(trace.module(name))
                    around.enter_context(trace.operator("Torch-Compiled Region: 0/0"))
                    some = [one._replace(modules=()) for one in some]
                call(trace, some, lambda one: trace.kernel(one.kernel, one.time))

    return traced(path, step)


def fused(work, kernels, name, time):
    """With each run of these kernels as one that the compiler wrote."""
    parts = groupby(work, lambda one: one.kernel in kernels)
    runs = ((hit, list(some)) for hit, some in parts)
    return [one for hit, some in runs for one in ([Work(some[0].modules, name, name, time)] if hit else some)]


def captured(path, pieces, names=False):
    trace = Kineto()

    def launch(one):
        with trace.span(
            "cuda_runtime", "hipLaunchKernel", correlation=trace.now, **{"kernel": one.kernel} if names else {}
        ):
            pass

    for work in pieces:
        with trace.span("cuda_runtime", "hipStreamBeginCapture"):
            pass
        call(trace, work, launch)
        with trace.span("cuda_runtime", "hipStreamEndCapture"):
            pass
    return trace.write(path)


def changes(base, comparison, **options):
    result = compare(base, comparison, disable_details=True, jobs=1, **options)
    assert abs(sum(row["diff_ms"] for row in result.bridge) - result.step["diff_ms"]) < 1e-6
    return result, [(finding.name, finding.timing, round(1000 * finding.diff_ms)) for finding in result.findings]


def warns(result, phrase):
    return any(phrase in warning for warning in result.warnings)
