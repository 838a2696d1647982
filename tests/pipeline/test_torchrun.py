"""A real two-process job over gloo on loopback, recorded and compared."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from compare_interface import compare
from tests.pipeline.ranks import by_rank

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface as Linux does")

# A busy machine can double any CPU time between two runs; the planted delay is several whole steps.
OPTIONS = {"min_change": 150, "min_step_share": 50, "fail_on": "slower,accuracy", "jobs": 1}

# torchrun's store would listen on every interface. It shares one that its process already has on that port.
# The ranks are forked, so that torch and what DDP needs of it are imported once and not three times.
TORCHRUN = """
import socket, sys, torch._dynamo
from torch.distributed import TCPStore, run
listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
store = TCPStore("127.0.0.1", port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach())
flags = f"--nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port} --start-method=fork --run-path"
run.main([*flags.split(), *sys.argv[1:]])
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun")
    done = subprocess.run(
        [sys.executable, "-c", TORCHRUN, Path(__file__).with_name("gloo_job.py"), folder],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return folder


def test_a_rerun_does_not_regress(runs):
    result = compare(runs / "base", runs / "rerun", **OPTIONS)
    assert by_rank(result, "Verdict").keys() == {0, 1}
    assert not result.failed_gates, result.findings


def test_a_slow_module_is_named_on_its_rank_while_the_other_waits(runs):
    result = compare(runs / "base", runs / "slow", **OPTIONS)
    worse = {(finding.rank, finding.name) for finding in result.findings if finding.timing in ("slower", "added")}
    assert worse == {(1, "1")}
    assert by_rank(result, "Role") == {0: "waits for rank 1", 1: "causes the delay"}
    assert result.failed_gates == ["slower"]
