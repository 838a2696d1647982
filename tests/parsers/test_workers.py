"""The pool of worker processes, forked or started afresh."""

import os
import subprocess
import sys
import threading
import time

import psutil
import pytest

from compare_backend.parsers import worker_process, workers
from compare_backend.parsers.worker_process import WorkerDiedError
from compare_backend.parsers.workers import worker_pool
from tests.captures import ROOT
from tests.pipeline import faults

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and sends POSIX signals")


@pytest.fixture(params=["forked", "fresh"])
def pool(request, monkeypatch):
    monkeypatch.setattr(worker_process, "_may_fork", lambda: request.param == "forked")
    with worker_pool(1, isolated=True) as pool:
        yield pool


def test_a_worker_killed_while_it_answers_fails_that_call_alone(pool):
    dying, following = pool.submit(faults.die_while_answering), pool.submit(int, "7")
    with pytest.raises(WorkerDiedError, match="killed, perhaps for lack of memory"):
        dying.result(timeout=30)
    assert following.result(timeout=30) == 7


def test_a_worker_killed_before_a_large_call_reaches_it(pool):
    psutil.Process(pool.submit(os.getpid).result()).kill()
    with pytest.raises(WorkerDiedError):
        pool.submit(len, bytes(1 << 22)).result(timeout=30)


def test_the_cause_of_another_death_is_named(pool):
    with pytest.raises(WorkerDiedError, match="exit status 3"):
        pool.submit(os._exit, 3).result(timeout=30)


def test_errors_and_prints_leave_the_worker_usable(pool):
    worker = pool.submit(os.getpid).result()
    with pytest.raises(ValueError, match="invalid literal") as raised:
        pool.submit(int, "seven").result()
    assert "Traceback" in str(raised.value.__cause__)
    with pytest.raises(TypeError, match="pickle"):
        pool.submit(threading.Lock).result()
    assert pool.submit(os.write, 1, b"noise").result() == 5
    assert pool.submit(os.getpid).result() == worker != os.getpid()


def test_closing_ends_a_busy_worker_at_once(pool):
    worker = pool.submit(os.getpid).result()
    calls = [pool.submit(time.sleep, 600) for _ in range(3)]
    pool.shutdown()
    assert not psutil.pid_exists(worker)
    assert all(call.done() for call in calls)


def test_a_new_interpreter_is_not_misled_by_its_surroundings(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('Welcome to the cluster', end='')")
    (tmp_path / "pickle.py").write_text("raise SystemExit(5)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setattr(sys, "path", [os.path.abspath(folder) for folder in sys.path])
    monkeypatch.setattr(worker_process, "_may_fork", lambda: False)
    monkeypatch.chdir(tmp_path)
    with worker_pool(1, isolated=True) as pool:
        assert pool.submit(int, "7").result(timeout=30) == 7


INHERITANCE = """
import sys, threading
from compare_backend.parsers.workers import worker_pool
sys.setrecursionlimit(1234)
for _ in range(2):
    with worker_pool(1, isolated=True) as pool:
        print(pool.submit(sys.getrecursionlimit).result() == 1234)
    threading.Thread(target=threading.Event().wait, daemon=True).start()
"""


def test_only_a_process_without_threads_is_forked():
    done = subprocess.run([sys.executable, "-c", INHERITANCE], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert (done.stdout.split(), done.stderr) == (["True", "False"], "")


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "6400000 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(workers, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    assert workers.usable_cores() == cores
