"""Local worker processes: their deaths, Ctrl-C, and the places that `compare()` is called from."""

import gzip
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import psutil
import pytest

from compare_backend.pipeline import job as job_module
from compare_backend.pipeline.executors import run_ranks
from compare_interface import compare
from tests.pipeline import faults
from tests.pipeline.ranks import by_rank, job, warned, with_rank

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
VERDICTS = {0: "unchanged", 1: "unchanged", 2: "unchanged", 3: "regressed"}


@pytest.fixture
def pair(tmp_path):
    return job(tmp_path / "base", range(4)), job(tmp_path / "cmp", range(4), rank3={"mlp": 30})


@pytest.mark.parametrize(
    ("fault", "jobs", "cause"),
    [(faults.die_while_answering, 2, "worker process died"), (int, 1, "internal error (TypeError")],
    ids=["a worker killed while it answers", "an unexpected exception"],
)
def test_a_rank_that_fails_loses_no_other(pair, monkeypatch, fault, jobs, cause):
    monkeypatch.setattr(job_module, "run_ranks", faults.failing_on_rank_1(fault, run_ranks))
    result = compare(*pair, jobs=jobs)
    assert by_rank(result, "Verdict") == VERDICTS | {1: "inconclusive"}
    assert warned(result, "rank 1", cause)


def test_a_worker_that_dies_by_chance_loses_nothing(tmp_path):
    work = partial(faults.doubled_at_the_second_try, tmp_path / "died")
    assert sorted(run_ranks(work, {0: 0, 1: 1, 2: 2, 3: 3}, None, None, 2)) == [(0, 0), (1, 2), (2, 4), (3, 6)]
    assert (tmp_path / "died").exists()


def test_the_callers_executor_does_the_work_and_stays_open(pair):
    with ThreadPoolExecutor(2) as executor:
        assert by_rank(compare(*pair, executor=executor), "Verdict") == VERDICTS
        assert executor._threads
        assert executor.submit(int, "7").result() == 7


UNGUARDED = """
import multiprocessing, os, sys, threading
from compare_interface import compare
multiprocessing.set_start_method("spawn")
os.environ["PATH"] = ""
threading.Thread(target=threading.Event().wait, daemon=True).start()  # rules out a fork
print(compare(*sys.argv[1:], jobs=2).verdict)
"""
IN_A_POOL = """
import multiprocessing, sys
from compare_interface import compare
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(compare, sys.argv[1:], {"jobs": 2}).verdict)
"""


@pytest.mark.parametrize(
    "script",
    [UNGUARDED, IN_A_POOL],
    ids=["without a main guard or a PATH", "in a daemon process"],
)
def test_compare_from_a_script(pair, tmp_path, script):
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, tmp_path / "script.py", *pair], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("regressed\n", "")


@pytest.fixture(scope="module")
def long_inputs(tmp_path_factory):
    """Each takes far longer to compare than its workers take to start."""
    folder = tmp_path_factory.mktemp("long")
    sample = folder / "sample"
    with_rank("base", sample, 0)
    for rank in range(100):
        (folder / f"job/rank{rank}").mkdir(parents=True)
        (folder / f"job/rank{rank}/trace.json.gz").symlink_to(sample)
    event = b'{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": %d, "dur": 1},\n'
    events = b"".join(event % (2 * number) for number in range(20_000))
    parts = [b'{"traceEvents": [', events, b'{"ph": "i"}]}']
    head, middle, tail = (gzip.compress(part, 0 if part is events else 1) for part in parts)
    (folder / "single").write_bytes(head + middle * 60 + tail)
    return folder


@pytest.mark.parametrize(
    ("kind", "stop", "worked"),
    [
        ("job", signal.SIGINT, 0),
        ("job", signal.SIGINT, 0.1),
        ("single", signal.SIGINT, 0.1),
        ("job", signal.SIGKILL, 0.1),
    ],
    ids=str,
)
def test_stopping_leaves_no_worker_traceback_or_file(long_inputs, tmp_path, kind, stop, worked):
    """`worked` is the CPU time that the children have had; at 0 the pool is still starting."""
    command = [sys.executable, "-m", "compare_interface", long_inputs / kind, long_inputs / kind, "--jobs", "2"]
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits "ignore"
    options = {"start_new_session": True, "preexec_fn": interruptible}
    with psutil.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            while sum(child.cpu_times().user >= worked for child in process.children()) < 2:
                assert process.poll() is None
                time.sleep(0.002)
            # A terminal interrupts the whole group; a timeout kills only the command.
            (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
            errors = process.communicate(timeout=30)[1]  # returns once the workers too have closed the pipe
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if stop == signal.SIGINT:
        assert (process.returncode, errors) == (130, "msprof-compare: interrupted\n")
    assert not list(tmp_path.iterdir())


def test_a_killed_decoder_ends_the_command_with_the_cause(long_inputs, tmp_path):
    command = [sys.executable, "-m", "compare_interface", long_inputs / "single", long_inputs / "single", "--jobs", "2"]
    with psutil.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not (busy := [child for child in process.children() if child.cpu_times().user >= 0.05]):
                assert process.poll() is None
                time.sleep(0.002)
            busy[0].kill()
            (line,) = process.communicate(timeout=30)[1].splitlines()
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert (process.returncode, "killed, perhaps for lack of memory" in line) == (2, True)
    assert not list(tmp_path.iterdir())
