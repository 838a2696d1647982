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

from compare_backend.pipeline import executors
from compare_interface import compare
from tests.ranks import faults
from tests.ranks.jobs import by_rank, job, warned, with_rank

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
VERDICTS = {0: "unchanged", 1: "unchanged", 2: "unchanged", 3: "regressed"}


@pytest.fixture
def pair(tmp_path):
    return job(tmp_path / "base", range(4)), job(tmp_path / "cmp", range(4), rank3={"mlp": 30})


def test_a_rank_that_kills_its_worker_loses_no_other(pair, monkeypatch):
    monkeypatch.setattr(executors, "reduce_rank", faults.dies)
    result = compare(*pair, jobs=2)
    assert by_rank(result, "Verdict") == VERDICTS | {1: "inconclusive"}
    assert warned(result, "rank 1", "worker process died")


def test_a_worker_that_dies_by_chance_loses_nothing(pair, monkeypatch, tmp_path):
    monkeypatch.setattr(executors, "reduce_rank", partial(faults.dies_once, tmp_path / "died"))
    assert by_rank(compare(*pair, jobs=2), "Verdict") == VERDICTS
    assert (tmp_path / "died").exists()


def test_an_unexpected_exception_loses_no_other_rank(pair, monkeypatch):
    compare_rank = executors.compare_rank

    def faulty(task, **keywords):
        return [][0] if task.runs[0].path.stem == "rank1" else compare_rank(task, **keywords)

    monkeypatch.setattr(executors, "compare_rank", faulty)
    result = compare(*pair, jobs=1)
    assert by_rank(result, "Verdict") == VERDICTS | {1: "inconclusive"}
    assert warned(result, "rank 1", "internal error", "IndexError")


def test_the_callers_executor_does_the_work_and_stays_open(pair):
    with ThreadPoolExecutor(2) as executor:
        assert by_rank(compare(*pair, executor=executor), "Verdict") == VERDICTS
        assert executor._threads
        assert executor.submit(int, "7").result() == 7


UNGUARDED = """
import multiprocessing, sys
from compare_interface import compare
multiprocessing.set_start_method("spawn")
print(compare(*sys.argv[1:], jobs=2).verdict)
"""
WITHOUT_PGREP = """
import os, sys
os.environ["PATH"] = ""
from compare_interface import compare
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
    [UNGUARDED, WITHOUT_PGREP, IN_A_POOL],
    ids=["without a main guard", "without pgrep", "in a daemon process"],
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
    events = b'{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 1, "dur": 1},\n' * 20_000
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
    with psutil.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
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
