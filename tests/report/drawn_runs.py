"""A synthetic pair for the page and the timeline. Each of four blocks has a norm, an attention and an MLP.

In the comparison, the third block's attention takes 900 us in place of 300, the norms' kernel is swapped for one
that takes as long, and a dropout of 200 us at the end is gone.
"""

from tests.jobs import recorded

HOSTILE = "</script><img src=x onerror=alert(1)><!--{{7*7}}\u2028\x1b[31m"


def write_pair(folder, attention="Attention", kernel="softmax_kernel"):
    def step(trace, changed):
        with trace.module("Model_0"):
            for block in range(4):
                with trace.module(f"Block_{block}"):
                    with trace.module(f"Norm_{block}"):
                        trace.op("aten::layer_norm", 100, kernel="new_norm" if changed else "old_norm")
                    with trace.module(f"{attention}_{block}"):
                        trace.op("aten::softmax", 900 if changed and block == 2 else 300, kernel=kernel)
                    with trace.module(f"MLP_{block}"):
                        trace.op("aten::mm", 500, kernel="gemm")
            if not changed:
                with trace.module("Dropout_0"):
                    trace.op("aten::dropout", 200, kernel="dropout_kernel")

    return [
        recorded(folder / name, lambda trace, _, changed=changed: step(trace, changed))
        for changed, name in enumerate(["base.json", "new.json"])
    ]
