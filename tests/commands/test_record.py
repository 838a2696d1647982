"""`--record` on real programs."""

import gzip
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from compare_interface import analyze
from tests.captures import ROOT
from tests.commands.conftest import inference, processes_in, wait_until

TRAINING = """
import atexit, builtins, time, torch

class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        return torch.nn.Linear(8, 8)(torch.ones(8)).detach()  # a module in a worker marks no step

assert builtins.their_sitecustomize_ran
model = torch.nn.ModuleDict({"encoder": torch.nn.Linear(8, 8), "head": torch.nn.Linear(8, 1)})
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
scaler = torch.amp.GradScaler("cpu")
atexit.register(open, "saved", "w")
try:
    for number, batch in enumerate(torch.utils.data.DataLoader(Batches(), num_workers=1)):
        loss = model.head(model.encoder(batch)).sum()
        scaler.scale(loss * (float("inf") if number % 10 == 5 else 1)).backward()
        time.sleep(0.005)
        if number % 2:
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
finally:
    open("saved", "w")
"""


def step_times(folder):
    return json.loads(Path(folder, "step_times.json").read_text())


def test_training_is_recorded_through_a_shell_script_and_never_saves(script, command, monkeypatch):
    script(TRAINING)
    Path("site").mkdir()
    script("import builtins; builtins.their_sitecustomize_ran = True", "site/sitecustomize.py")
    script("export PYTHONPATH=site\npython -m train\ntouch saved\n", "run.sh")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("ACCESS_TOKEN", "hunter2")
    status, output, errors = command("--record", "run", "--", "sh", "run.sh")
    assert (status, errors) == (0, "") and "steps of SGD" in output
    assert not Path("saved").exists()
    times = step_times("run")
    assert min(times["step_ns"]) > 10e6  # a step is two batches, each of which sleeps for 5 ms
    assert "torch" in times["settings"] and "hunter2" not in json.dumps(times)
    assert {"encoder", "head"} <= {module["name"] for module in json.loads(Path("run/modules.json").read_text())}
    assert Path("run/curves.jsonl").stat().st_size
    trace = gzip.decompress(Path("run/rank0.pt.trace.json.gz").read_bytes())
    assert trace.count(b'"Optimizer.step#SGD.step"') == 4  # the scaler skips one step in five, which is still a step
    assert analyze("run").base.steps == 5


def test_a_short_program_is_run_again_with_fewer_steps_and_its_slow_start_is_warm_up(script, command):
    program = script(inference(10, each="time.sleep(0.5 * (step == 0))"))
    assert command("--record", "run", "--", *program)[0] == 0
    times = step_times("run")
    assert len(times["step_ns"]) >= 2 and times["warm_up_ns"] > 0.5e9


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("1 / 0", 2)], ids=["short", "failing"])
def test_a_training_that_ends_is_stopped_before_it_saves_over_a_model(script, command, ending, status):
    program = script(f"""
        import torch
        model = torch.nn.Linear(8, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        try:
            for step in range(12):
                model(torch.ones(8)).backward()
                optimizer.step()
            {ending}
        finally:
            torch.save(model.state_dict(), "model.pt")
    """)
    Path("model.pt").write_text("a month of training")
    os.utime("model.pt", (0, 0))
    ended_with, _, errors = command("--record", "run", "--", *program)
    assert ended_with == status and ("ZeroDivisionError" in errors) == bool(status)
    assert Path("model.pt").read_text() == "a month of training" and Path("run").exists() != bool(status)


GUARDED = """
import os, pathlib, shutil
from compare_backend.commands.probe.loop_end import LoopEndGuard

def stop(path):
    print(path, end="", flush=True)
    os._exit(0)

def train():
    for epoch in range(2):
        for step in range(2):
            guard.note_step()
        open(f"checkpoint{epoch}", "w")

guard = LoopEndGuard(stop, began=1000)
train()
open("models/best").read(), open("log", "a"), open("new", "w"), os.remove("new")
"""


@pytest.mark.parametrize(
    ("ending", "stopped_at"),
    [
        ("", ""),
        ("open('models/best', 'wb')", "models/best"),
        ("pathlib.Path('models/best').write_text('')", "models/best"),
        ("open('new', 'w'); os.replace('new', 'models/best')", "models/best"),
        ("os.remove('models/best')", "models/best"),
        ("shutil.rmtree('models')", "models"),
        ("from safetensors.numpy import save_file; save_file({}, 'models/best')", "models/best"),
    ],
)
def test_only_what_destroys_an_older_file_after_the_loop_stops_a_program(script, ending, stopped_at):
    Path("models").mkdir()
    for name in ("models/best", "checkpoint0", "checkpoint1", "log"):
        Path(name).write_text("old")
    for path in Path().rglob("*"):
        os.utime(path, (0, 0))
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    assert subprocess.check_output(script(GUARDED + ending), text=True, env=environment) == stopped_at
    assert Path("models/best").read_text() == "old" and Path("checkpoint1").read_text() == ""


def test_each_rank_gets_a_folder(script, command):
    join = "torch.distributed.init_process_group('gloo', 'file://' + sys.argv[2], rank=int(sys.argv[1]), world_size=2)"
    script(inference(before=join, each="torch.distributed.barrier()"))
    launch = f"for rank in 0 1; do {sys.executable} train.py $rank $PWD/store & done; wait"
    assert command("--record", "run", "--", "sh", "-c", launch)[0] == 0
    assert sorted(path.name for path in Path("run").iterdir()) == ["rank0", "rank1"]
    assert [len(step_times(f"run/rank{rank}")["step_ns"]) for rank in (0, 1)] == [20, 20]


def test_tensors_are_the_first_steps_and_join_the_trace(script, command):
    program = script(inference(before="torch.nn.init.ones_(model[0].weight); torch.nn.init.zeros_(model[0].bias)"))
    assert command("--record", "run", "--tensors", "--time_limit", 120, "--", *program)[0] == 0
    outputs = load_file("run/tensors/activations.safetensors")
    assert outputs and all((values == 8).all() for values in outputs.values())
    assert Path("run/rank0.pt.trace.json.gz").exists() and "tensors/activations" in Path("run/.recorded").read_text()


def test_tensors_say_that_they_need_the_package(script, command):
    program = script(inference(before="sys.modules['compare_backend'] = None"))
    status, _, errors = command("--record", "run", "--tensors", "--", *program)
    assert status == 2 and "--tensors needs msprof-compare installed" in errors and not Path("run").exists()


@pytest.mark.parametrize(
    ("code", "limit", "said"),
    [
        ("raise SystemExit('no such data set')", 60, ["exit status 1", "\n  no such data set"]),
        ("import os; os.kill(os.getpid(), 9)", 60, ["signal 9"]),
        ("print('hello')", 60, ["had not imported torch"]),
        ("import time; time.sleep(600)", 0.5, ["--time_limit passed"]),
        (inference(5), 60, ["ended too soon"]),
    ],
    ids=["fails", "killed", "no torch", "hangs", "too short"],
)
def test_failure_is_one_line_and_the_end_of_stderr(script, command, code, limit, said):
    status, output, errors = command("--record", "run", "--time_limit", limit, "--", *script(code))
    assert (status, output) == (2, "") and all(words in errors for words in said)
    assert all(line.startswith("  ") for line in errors.splitlines()[1:]) and not Path("run").exists()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--record run", "is empty"),
        ("--record run -- no-such-program", "cannot be started"),
        ("--record theirs -- touch ran", "not written by record()"),
        ("--record run --json report.json -- touch ran", "takes only"),
        ("--record run --time_limit 0 -- touch ran", "above 0"),
        ("--base_command true", "give one of"),
        ("--base_command true --comparison_command true --base_repeats theirs", "recorded runs"),
        ("missing -- touch ran", "missing"),
        ("--base_rev main --json theirs/modules.json -- touch ran", "would replace"),
        ("theirs theirs --tensors", "goes with a command"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(script, command, words, said):
    Path("theirs").mkdir()
    script("[]", "theirs/modules.json")
    status, _, errors = command(*words.split())
    assert status == 2 and said in errors and len(errors.splitlines()) == 1
    assert os.listdir() == ["theirs"] and Path("theirs/modules.json").read_text() == "[]"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_us(script, tmp_path, number):
    """The program is frozen, and has a child in a session of its own."""
    program = script("""
        import os, signal, subprocess, time
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        open("started", "w")
        os.kill(os.getpid(), signal.SIGSTOP)
    """)
    (scratch := tmp_path / "tmp").mkdir()
    ours = subprocess.Popen(
        [sys.executable, "-m", "compare_interface", "--record", "run", "--", *program],
        env=os.environ | {"TMPDIR": str(scratch), "PYTHONPATH": str(ROOT)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(Path("started").exists)
    ours.send_signal(number)
    assert ours.wait() == (130 if number == signal.SIGINT else -number)
    wait_until(lambda: not processes_in(tmp_path))
    assert not list(scratch.iterdir())
