"""Prints where one comparison's time goes: `python benchmarks/stages.py BASE CMP`."""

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
    start = time.perf_counter()
    from compare_backend.pipeline import one_rank
    from compare_backend.report.workbook.book import workbook_bytes
    from compare_interface import compare

    seconds.update({"import": time.perf_counter() - start})
    sheets = one_rank.timing_sheets
    one_rank._read_both = timed("read", one_rank._read_both)
    one_rank.build_tree = timed("trees", one_rank.build_tree)
    one_rank.judge = timed("findings", one_rank.judge)
    one_rank.timing_sheets = timed("sheets", lambda *arguments: list(sheets(*arguments)))
    timed("workbook", workbook_bytes)(compare(base, comparison)._outcome)
    print(", ".join(f"{stage} {time:.2f} s" for stage, time in seconds.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])
