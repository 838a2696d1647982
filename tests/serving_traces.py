"""Builds synthetic traces of a serving engine, whose right answers follow from its numbers. Times are microseconds.

batches = mix(200, seed=1, prefill_share=0.2)
path = serving_trace(batches, decode_factor=1.1).write(tmp_path / "new.json")
"""

import random
from typing import NamedTuple

from tests.synthetic import Kineto

LAYERS = 4
SCHEDULING = 50  # between a step's last kernel and the next annotation


class Batch(NamedTuple):
    decodes: int = 0
    prefills: int = 0
    prefill_tokens: int = 0
    cached: int = 500  # tokens that each decode reads

    @property
    def phase(self):
        return "decode" if not self.prefills else "mixed" if self.decodes else "prefill"

    @property
    def tokens(self):
        return self.decodes + self.prefill_tokens


def mix(steps, seed=0, prefill_share=0.2, mixed_share=0.0, decodes=(8, 16, 32), prefill_tokens=(512, 1024)):
    rng = random.Random(seed)
    batches = []
    for _ in range(steps):
        draw, running, tokens = rng.random(), rng.choice(decodes), rng.choice(prefill_tokens)
        prefills = draw < prefill_share + mixed_share
        batches.append(Batch(0 if draw < prefill_share else running, int(prefills), tokens * prefills))
    return batches


def kernels(batch, layers=LAYERS):
    """(layer or None, operator, kernel, duration) of one forward pass. Reading the weights is a fixed cost."""
    regime, gemm = ("prefill", 100 + batch.tokens // 2) if batch.prefills else ("decode", 100 + batch.tokens)
    attention = 10 + batch.decodes * batch.cached // 400 + batch.prefill_tokens**2 // 8192
    layer = [
        ("_C::rms_norm", "rms_norm_kernel", 5),
        ("aten::mm", f"gemm_qkv_{regime}", gemm),
        ("vllm::unified_attention", f"flash_attention_{regime}", attention),
        ("aten::mm", f"gemm_out_{regime}", gemm // 2),
        ("_C::fused_add_rms_norm", "fused_add_rms_norm_kernel", 6),
        ("aten::mm", f"gemm_up_{regime}", 2 * gemm),
        ("_C::silu_and_mul", "act_and_mul_kernel", 8),
        ("aten::mm", f"gemm_down_{regime}", gemm),
    ]
    body = [(number, *kernel) for number in range(layers) for kernel in layer]
    return [(None, "aten::embedding", "embedding_kernel", 4), *body, (None, "aten::mm", "gemm_head", 150)]


def annotation(batch, engine="vllm"):
    if engine == "sglang":
        requests = batch.decodes + batch.prefills
        mode = {"decode": "DECODE", "prefill": "EXTEND", "mixed": "MIXED"}[batch.phase]
        return f"step[{mode} bs={requests}{f' toks={batch.tokens}' if mode == 'EXTEND' else ''}]"
    if engine == "vllm":
        return f"execute_context_{batch.prefills}({batch.prefill_tokens})_generation_{batch.decodes}({batch.decodes})"
    new, read = batch.prefill_tokens, batch.decodes * batch.cached
    context = f"context_{batch.prefills}(sq{new}sk{new}sqsq{new**2}sqsk{new**2})"
    return f"execute_{batch.tokens}_{context}_generation_{batch.decodes}(sq{batch.decodes}sk{read}sqsq{batch.decodes}sqsk{read})"  # noqa: E501


def serving_trace(
    batches, engine="vllm", *, decode_factor=1, prefill_factor=1, layer_factors=None, layers=LAYERS,
    graphs=True, overlapped=False, markers=False, idle=0, noise=0.0, seed=0, rank=None,
):  # fmt: skip
    """`engine` is vllm, vllm_detailed or sglang. Decode steps are replayed from a graph, and the others are eager.

    `prefill_factor` scales mixed steps too, and `layer_factors` maps layers to a further factor. If `overlapped`, the
    host waits only for the step before. `idle` is the wait for requests before each batch without decodes.
    """
    trace, rng, done = Kineto(rank), random.Random(seed), 0
    for number, batch in enumerate(batches):
        if not batch.decodes and number:
            trace.wait(idle)
        factor = (prefill_factor if batch.prefills else decode_factor) * (1 + rng.gauss(0, noise))
        launches = [
            (operator, kernel, round(duration * factor * (layer_factors or {}).get(layer, 1), 3))
            for layer, operator, kernel, duration in kernels(batch, layers)
        ]
        began = trace.now
        with trace.annotation(annotation(batch, engine)):
            if graphs and not batch.prefills:
                _replay(trace, launches)
            else:
                for operator, kernel, duration in launches:
                    trace.op(operator, duration, kernel=kernel)
        with trace.operator("aten::argmax"):  # sampling follows the annotation
            last = trace.kernel("argmax_kernel", round(10 * factor, 3))
        previous, done = done, last["ts"] + last["dur"]
        with trace.span("cuda_runtime", "cudaEventSynchronize"):
            trace.now = max(trace.now, previous if overlapped else done - 1)
        trace.wait(SCHEDULING)
        if markers:
            with trace.step(number + 1) as marker:
                trace.now -= 2
            marker |= {"ts": began, "dur": trace.now - began}
    return trace


def _replay(trace, launches):
    first = trace.kernel(*launches[0][1:], api="cudaGraphLaunch")
    for _, kernel, duration in launches[1:]:
        trace.kernel(kernel, duration, api=None)["args"] = first["args"]
