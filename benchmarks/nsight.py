"""Time and memory of the whole command on synthetic Nsight Systems exports of growing size.

python benchmarks/nsight.py FOLDER [--kernels 5000000] [--gpus 8]
"""

from __future__ import annotations

import argparse
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from measure import measure

_KERNELS_PER_STEP = 2000
_KERNELS_PER_RANGE = 50
_PERIOD_NS = 20_000


def write_export(path: Path, kernels: int, gpus: int) -> Path:
    """A process for each GPU. Each kernel has its launch, in a range of a layer, in a range of an iteration."""
    path.unlink(missing_ok=True)
    rows = f"""WITH RECURSIVE counter(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM counter WHERE n < {kernels - 1})
        SELECT n / {gpus} AS i, n % {gpus} AS gpu, (1 << 48) + ((100 + n % {gpus}) << 24) AS process,
        (1 + n / {gpus}) * {_PERIOD_NS} AS time FROM counter"""
    layers = _KERNELS_PER_STEP // _KERNELS_PER_RANGE
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"""
            CREATE TEMP VIEW launches AS {rows};
            CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
            INSERT INTO StringIds VALUES (99, 'cudaLaunchKernel_v7000');
            INSERT INTO StringIds SELECT i, 'void kernel_' || i || '<float>(T1 *)' FROM launches
                WHERE gpu = 0 LIMIT {_KERNELS_PER_RANGE};
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL AS SELECT time + 6000 AS start, time + 21000 + i % 7 * 50 AS end,
                gpu AS deviceId, 7 AS streamId, i + 1 AS correlationId, process AS globalPid,
                i % {_KERNELS_PER_RANGE} AS demangledName FROM launches;
            CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME AS SELECT time AS start, time + 4000 AS end,
                process + 1 AS globalTid, i + 1 AS correlationId, 99 AS nameId FROM launches;
            CREATE TABLE NVTX_EVENTS AS SELECT time - 100 AS start,
                time + {_KERNELS_PER_RANGE * _PERIOD_NS} - 1000 AS end, 59 AS eventType, process + 1 AS globalTid,
                'layers.' || (i / {_KERNELS_PER_RANGE} % {layers}) AS text
                FROM launches WHERE i % {_KERNELS_PER_RANGE} = 0;
            INSERT INTO NVTX_EVENTS SELECT time - 200, time + {_KERNELS_PER_STEP * _PERIOD_NS} - 500, 59, process + 1,
                'iteration ' || (i / {_KERNELS_PER_STEP}) FROM launches WHERE i % {_KERNELS_PER_STEP} = 0;
        """)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the exports, which are deleted afterwards")
    parser.add_argument("--kernels", type=int, default=5_000_000)
    parser.add_argument("--gpus", type=int, default=8)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print(f"{'kernels':>10} {'file MB':>8} {'wall s':>7} {'CPU s':>7} {'CPU us a kernel':>16} {'peak MB':>8}")
    for kernels in (options.kernels // 4, options.kernels // 2, options.kernels):
        export = write_export(options.folder / "export.sqlite", kernels, options.gpus)
        flags = "--disable_details", "--jobs", "1", "-o", options.folder
        run = measure([sys.executable, "-m", "compare_interface", export, export, *flags])
        cpu, size = run.cpu_seconds, export.stat().st_size / 1e6
        print(
            f"{kernels:10,} {size:8.0f} {run.seconds:7.1f} {cpu:7.1f} {cpu / kernels * 1e6:16.1f} {run.summed_mb:8.0f}"
        )
        export.unlink()


if __name__ == "__main__":
    main()
