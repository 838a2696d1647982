import sys
import textwrap
import time

import psutil
import pytest

from compare_interface.cli import main

INFERENCE = """
import sys, time, torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8))
{before}
for step in range({steps}):
    model(torch.ones(8))
    {each}
"""


def inference(steps=10**9, before="", each="pass"):
    """It makes no optimizer, which would load the compiler and double the time that a test takes."""
    return INFERENCE.format(steps=steps, before=before, each=each)


def processes_in(folder):
    """Those that are alive and were started in the folder, whoever their parent now is."""
    others = (one for one in psutil.process_iter(["cwd", "status", "cmdline"]) if one.pid != psutil.Process().pid)
    return [one for one in others if one.info["cwd"] == str(folder) and one.info["status"] != psutil.STATUS_ZOMBIE]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Writes a script into the test's folder, and returns the command that runs it."""
    monkeypatch.chdir(tmp_path)

    def write(code, name="train.py"):
        (tmp_path / name).write_text(textwrap.dedent(code))
        return [sys.executable, name]

    yield write
    assert not processes_in(tmp_path)


@pytest.fixture
def command(capsys):
    return lambda *words: (main([str(word) for word in words]), *capsys.readouterr())
