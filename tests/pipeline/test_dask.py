"""A real Dask scheduler and two workers on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
from distributed import Client, LocalCluster

from compare_backend.pipeline import executors
from compare_backend.pipeline.executors import run_ranks
from compare_interface import InputError, compare
from compare_interface.cli import main
from tests.captures import ROOT
from tests.pipeline import faults
from tests.pipeline.ranks import job

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask(*words):
    command = [sys.executable, "-m", "dask", *words, *LOOPBACK]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def new_scheduler(folder):
    file = folder / "scheduler.json"
    with dask("scheduler", "--port", "0", "--scheduler-file", file) as process:
        while not (file.exists() and file.read_text().endswith("}")):
            assert process.poll() is None
            time.sleep(0.05)
        yield json.loads(file.read_text())["address"]


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with new_scheduler(tmp_path_factory.mktemp("dask")) as address:
        yield address


@pytest.fixture(scope="module")
def client(scheduler, tmp_path_factory):
    """Each worker has a nanny, which restarts it."""
    with ExitStack() as stack:
        scratch = tmp_path_factory.mktemp("workers")
        stack.enter_context(
            dask("worker", scheduler, "--nworkers", "2", "--nthreads", "1", "--local-directory", scratch)
        )
        client = stack.enter_context(Client(scheduler, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield client


@pytest.fixture
def pair(tmp_path, monkeypatch):
    """Relative paths, which the workers could not follow from their own folder."""
    job(tmp_path / "base", range(6))
    job(tmp_path / "cmp", range(6), every={"collective": 15}, rank1={"mlp": 30, "collective": 5})
    monkeypatch.chdir(tmp_path)
    return "base", "cmp"


@pytest.fixture
def own_cluster(tmp_path, monkeypatch):
    """A scheduler in this process, for a test to take apart."""
    monkeypatch.setattr(executors, "_POLL_SECONDS", 0.05)
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, processes=False, local_directory=tmp_path, **options) as cluster:
        yield cluster


def test_a_scheduler_without_workers_is_refused(pair, own_cluster, monkeypatch):
    monkeypatch.setattr(executors, "_NO_WORKER_SECONDS", 0.2)
    with pytest.raises(InputError, match="has no worker"):
        compare(*pair, scheduler=own_cluster.scheduler_address)


@pytest.mark.parametrize(("lost", "cause"), [("worker", "every worker of tcp://127.0.0.1"), ("scheduler", "answer")])
def test_waiting_ends_when_the_cluster_is_gone(own_cluster, tmp_path, monkeypatch, lost, cause):
    address = own_cluster.scheduler_address
    with dask("worker", address, "--no-nanny", "--nthreads", "2", "--local-directory", tmp_path) as worker:
        answers = run_ranks(faults.doubled_until_2, {1: 1, 2: 2}, None, address, 1)
        assert next(answers) == (1, 2)
        monkeypatch.setattr(executors, "_NO_WORKER_SECONDS", 0.2)
        (worker.kill if lost == "worker" else own_cluster.close)()
        ((rank, failure),) = answers
    assert (rank, cause in failure.cause) == (2, True)


def test_a_silent_address_is_refused(pair, monkeypatch, capsys):
    monkeypatch.setattr(executors, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        assert main([*pair, "--scheduler", f"tcp://127.0.0.1:{reserved.getsockname()[1]}"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "no Dask scheduler answers" in line


@pytest.mark.parametrize("way", ["scheduler", "executor"])
def test_dask_gives_the_tables_of_a_local_run(client, scheduler, pair, way):
    local = compare(*pair, jobs=1)
    remote = compare(*pair, **{way: scheduler if way == "scheduler" else client})

    assert [(finding.rank, finding.name) for finding in remote.findings] == [(1, "Mlp_0")]
    assert (remote.findings, remote.warnings, list(remote.tables)) == (local.findings, [], list(local.tables))
    assert all(remote.tables[name].equals(table) for name, table in local.tables.items())


@pytest.mark.parametrize("way", ["scheduler", "executor"])
def test_a_killed_worker_loses_nothing(client, scheduler, tmp_path, way):
    work = partial(faults.doubled_at_the_second_try, tmp_path / "died")
    where = (None, scheduler) if way == "scheduler" else (client, None)
    assert list(run_ranks(work, {0: 0, 1: 1, 2: 2}, *where, 1)) == [(0, 0), (1, 2), (2, 4)]
    assert (tmp_path / "died").exists()


def test_compare_inside_a_worker(client, pair, tmp_path):
    result = client.submit(compare, tmp_path / "base", tmp_path / "cmp", jobs=2).result()
    assert result.tables["Ranks"]["Role"][1] == "causes the delay"
