"""A real two-process job, over gloo on loopback."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.recording.runs import modules, record_briefly, trace, values


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface as Linux does")
def test_each_rank_writes_a_complete_run_and_stale_runs_go(tmp_path):
    out_dir, earlier = tmp_path / "job", nn.Identity()
    for stale in (out_dir, out_dir / "rank2"):
        record_briefly(earlier, lambda: earlier(torch.ones(1)), stale)

    def run_rank(rank):
        return subprocess.run(
            [sys.executable, "-m", "tests.recording.ddp_job", str(rank), tmp_path / "store", out_dir],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            timeout=120,
        )

    with ThreadPoolExecutor(2) as pool:
        jobs = list(pool.map(run_rank, range(2)))

    for rank, job in enumerate(jobs):
        run = out_dir / f"rank{rank}"
        assert job.returncode == 0, job.stderr
        assert str(run) in job.stdout.splitlines()
        assert trace(run, rank)["distributedInfo"]["rank"] == rank
        assert modules(run) == [(None, "DistributedDataParallel"), ("", "Sequential"), ("0", "Linear")]
        assert values(run, "gradients") == {"0.weight": [[rank + 1]]}  # its own input; the average would be 1.5
    assert sorted(path.name for path in out_dir.iterdir()) == ["rank0", "rank1"]
