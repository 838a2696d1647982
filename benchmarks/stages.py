"""Prints where one comparison's time goes: `python benchmarks/stages.py BASE CMP`.

The command imports the later stages while it reads. Here they are imported first, so that each has a time of its own.
"""

import gc
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

seconds: Counter[str] = Counter()


def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        seconds.update({stage: time.perf_counter() - start})
        return result

    return run


def main(base: str, comparison: str) -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the command does
    gc.disable()
    start = time.perf_counter()
    from compare_backend.pipeline import one_rank
    from compare_backend.report.workbook.book import workbook_bytes
    from compare_interface import compare

    seconds.update({"import": time.perf_counter() - start})
    sheets = one_rank.sheets_of
    one_rank.read_sides = timed("traces and profiles", one_rank.read_sides)
    one_rank._judged = timed("findings", one_rank._judged)
    one_rank.sheets_of = timed("sheets", lambda *arguments: list(sheets(*arguments)))
    result = compare(base, comparison)
    timed("workbook", workbook_bytes)(result._document, result._outcome)
    print(", ".join(f"{stage} {time:.2f} s" for stage, time in seconds.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])
