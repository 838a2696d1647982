"""What collecting curves adds to a training step: `python -m benchmarks.training.cost`.

Steps with and without the collector alternate, and each is timed by the process's CPU time.
"""

from __future__ import annotations

import statistics
import time
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers as hf

from compare_backend.recording.portable.curves import CurveCollector

_SIZES = ((32, 2, 8, 16), (128, 4, 8, 64), (256, 6, 4, 128))  # width, layers, sequences, tokens
_SECONDS = 8


def measure(width: int, layers: int, sequences: int, length: int) -> None:
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": layers}
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=1000, num_attention_heads=4, use_cache=False, **sizes))
    optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.randint(1000, (sequences, length))
    own = [0.0]

    class Stopwatch:
        def __enter__(self) -> None:
            own[0] -= time.process_time()

        def __exit__(self, *_error: object) -> None:
            own[0] += time.process_time()

    collector = CurveCollector(model, Stopwatch)

    def step(collects: bool) -> float:
        with collector.watching() if collects else nullcontext():
            start = time.process_time()
            if collects:
                collector.note_inputs((), {"input_ids": tokens})
            model(input_ids=tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if collects:
                collector.end_step()
            return time.process_time() - start

    step(True)
    pairs, own[0], end = [], 0.0, time.process_time() + _SECONDS
    while time.process_time() < end:
        pairs.append((step(False), step(True)))
    with TemporaryDirectory() as scratch, Stopwatch():
        collector.save(Path(scratch))
    plain = statistics.median(without for without, _ in pairs)
    added = statistics.median(collected / without - 1 for without, collected in pairs)
    print(
        f"{model.num_parameters() / 1e6:5.2f}M parameters, {tokens.numel():4} tokens: a step of {plain * 1e3:6.1f} ms; "
        f"the collector takes {own[0] / len(pairs) * 1e3:.2f} ms ({own[0] / len(pairs) / plain:.1%}); "
        f"steps are {added:+.1%} over {len(pairs)} pairs"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    for size in _SIZES:
        measure(*size)
