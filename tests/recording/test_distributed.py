"""A real two-process job, over gloo on loopback."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

from compare_interface import compare
from tests.recording.ddp_job import SHARDINGS
from tests.recording.runs import modules, record_briefly, trace, values

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface as Linux does")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("distributed")
    out_dir, earlier = tmp_path / "job", nn.Identity()
    for stale in (out_dir, out_dir / "rank2"):
        record_briefly(earlier, lambda: earlier(torch.ones(1)), stale)

    def run_rank(rank):
        return subprocess.run(
            [sys.executable, "-m", "tests.recording.ddp_job", str(rank), tmp_path / "store", tmp_path],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            timeout=240,
        )

    with ThreadPoolExecutor(2) as pool:
        jobs = list(pool.map(run_rank, range(2)))

    for rank, job in enumerate(jobs):
        assert job.returncode == 0, job.stderr
        assert str(out_dir / f"rank{rank}") in job.stdout.splitlines()
    return tmp_path


def test_each_rank_writes_a_complete_run_and_stale_runs_go(folder):
    out_dir = folder / "job"
    for rank in range(2):
        run = out_dir / f"rank{rank}"
        assert trace(run, rank)["distributedInfo"]["rank"] == rank
        assert modules(run) == [(None, "DistributedDataParallel"), ("", "Sequential"), ("0", "Linear")]
        assert values(run, "gradients") == {"0.weight": [[rank + 1]]}  # its own input; the average would be 1.5
    assert sorted(path.name for path in out_dir.iterdir()) == ["rank0", "rank1"]


@pytest.mark.parametrize("sharding", SHARDINGS)
def test_a_sharded_job_agrees_with_an_unsharded_one_and_shows_its_faults(folder, sharding):
    healthy = compare(folder / "ddp", folder / sharding, jobs=1, fail_on="accuracy")
    assert (healthy.verdict, healthy.failed_gates) == ("unchanged", [])
    rows = compare(folder / "ddp" / "rank1", folder / sharding / "rank1").tables["AccuracyCompare"]
    assert set(rows["Result"]) == {"pass"}
    assert [sum(rows["Kind"] == kind) for kind in ("parameter", "gradient")] == [21, 21]

    findings = compare(folder / sharding, folder / f"{sharding} faulty", jobs=1).findings
    assert {(finding.name, finding.phase, finding.rank) for finding in findings} == {
        ("blocks.0.up", "forward", None),
        ("blocks.2.act", "backward", None),
        ("<root>", "update", None),
    }
