"""The order and number of steps, on stand-ins for programs; and one real comparison."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compare_backend.commands import rounds
from compare_backend.commands.program import Command, CommandError, EndedEarlyError
from compare_backend.commands.schedule import FEWEST_STEPS
from compare_backend.commands.stopping import LOOKS, can_tell
from compare_backend.model.progress import unwatched
from compare_backend.statistics.totals import change_in_turns
from tests.commands.conftest import inference, processes_in, wait_until

MS = 10**6


def run(sides=2, most=2, room=True, clash=False, length=10**6, compiles_at=(), workers=0, step_ms=30):
    """Step n of each program takes `step_ms` and n ns. Returns the rounds, the remark, and who ran how many steps."""
    log, alive = [], set()

    class Program:
        loader_workers, works_ahead, memory_bytes, start_seconds = workers, bool(workers), 0, 1
        step_marker, run_folder, other_step_kind, steps_to_its_end = (True, "SGD"), Path(), None, length

        def __init__(self, command, *_):
            self.command, self.step_ns, self.steps, self.last_unsettled_step = command, {0: []}, 0, 0
            alive.add(self)

        def await_first_report(self, _):
            if clash and len(alive) > 1:
                raise CommandError("the port is taken", self)

        def time_steps(self, steps):
            numbers = range(self.steps, self.steps + steps)
            self.steps += steps
            if self.steps > length:
                raise EndedEarlyError("ended", self)
            self.step_ns[0] += [step_ms * MS + number for number in numbers]
            self.last_unsettled_step = self.steps if set(numbers) & set(compiles_at) else self.last_unsettled_step
            log.append((self.command.label, steps, len(alive)))

        def order(self, what, **details):
            if details.get("profiled"):
                self.time_steps(details["profiled"] + details["profiler_warm_up"])
            return {0: {"device_has_room": room}}

        def end(self):
            alive.discard(self)

        def end_of_stderr(self):
            return []

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rounds, "Program", Program)
        session = rounds.Rounds([Command(name, (), "") for name in "AB"[:sides]], None, 300, False, unwatched)
        ran = session.run(most)
    assert not alive
    timed = [[[ns - step_ms * MS for ns in one.step_ns] for one in side] for side in session.recordings]
    return SimpleNamespace(timed=timed, ran=ran, log=log)


def test_two_programs_take_turns_step_by_step():
    done = run(most=1)
    assert done.log[8:208] == [("A", 1, 2), ("B", 1, 2)] * 100  # after four steps of warm-up each
    assert done.timed == [[list(range(4, 104))]] * 2 and done.ran.apart is None


@pytest.mark.parametrize(("step_ms", "steps"), [(1, 500), (4, 200), (30, 100), (60, 50), (200, 10), (1000, 10)])
def test_a_round_times_whole_periods_of_logging(step_ms, steps):
    """The period is the longest of 10, 50 and 100 steps that fits into 5 s, and is repeated to fill about 0.75 s."""
    assert run(most=1, step_ms=step_ms).ran.steps == steps


@pytest.mark.parametrize(("why", "cause"), [("device memory", {"room": False}), ("failed together", {"clash": True})])
def test_whole_runs_alternate_if_they_cannot_run_at_once(why, cause):
    done = run(**cause)
    assert done.ran.apart == why and {alive for _, _, alive in done.log} == {1}
    assert [name for name, steps, _ in done.log if steps == 100] == list("ABBA")


def test_a_late_compilation_is_warm_up():
    assert run(sides=1, most=1, compiles_at=[2, 10]).timed[0][0][0] > 10


def test_a_program_that_never_stops_compiling_is_timed_as_it_is():
    assert len(run(sides=1, most=1, compiles_at=range(1000)).timed[0][0]) == 20


def test_no_period_falls_only_into_the_steps_that_lead_into_a_turn():
    timed = run(most=1, workers=1).timed[0][0]
    assert len(timed) < timed[-1] - timed[0]
    assert all(len({number % period for number in timed}) == period for period in range(2, 11))


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_a_step_that_led_into_a_turn_is_timed_in_the_next_round(workers):
    first, second = run(workers=workers).timed[0]
    assert {*first, *second} == set(range(first[0], first[-1] + 1))


@given(st.integers(FEWEST_STEPS, 150), st.integers(0, 8), st.booleans(), st.lists(st.integers(0, 70), max_size=2))
def test_both_sides_time_the_same_steps_however_short_the_program(length, workers, room, compiles_at):
    base, comparison = run(length=length, workers=workers, room=room, compiles_at=compiles_at).timed
    assert base == comparison and all(len(steps) >= 2 and steps[0] > 0 for steps in base)


@pytest.mark.parametrize("took_turns", [True, False])
@pytest.mark.parametrize(
    ("levels", "told"),
    [
        ([(1, 2)], False),
        ([(1, 2)] * 3, True),
        ([(1, 1)] * 2, False),
        ([(1, 1)] * 13, True),
        ([(0.9, 1.1), (1.1, 0.9)] * 4, False),
        ([(11.3, 8.57), (12.86, 12.17)], False),  # measured of two identical commands on a busy machine
    ],
    ids=["one round", "doubled", "too few to rule out", "same", "noisy", "one odd process"],
)
def test_rounds_end_when_a_change_is_shown_or_ruled_out(levels, told, took_turns):
    steps = np.random.default_rng(0).normal(MS, MS / 100, (2, len(levels), 20))
    assert can_tell(steps * np.array(levels).T[:, :, None], took_turns, 0.02) == told


def test_ruling_a_change_out_allows_for_looking_repeatedly():
    """A true 5% may be ruled out in 5% of trials. Testing at that rate at every look would do so more often."""
    levels = np.random.default_rng(1).normal(MS, 0.03 * MS, (150, 2, 17, 1)) * [[[1]], [[1.05]]]
    stops = [next((trial[:, :n] for n in LOOKS[:9] if can_tell(trial[:, :n], True, 0.02)), None) for trial in levels]
    assert sum(change_in_turns(*stop).answer == "same" for stop in stops if stop is not None) <= 10


def test_two_real_commands_are_compared_and_their_loaders_are_frozen_between_turns(script, command, monkeypatch):
    """A worker that ran during the other side's turn would fetch ahead, and hide a slow input pipeline."""
    loader = "batches = iter(torch.utils.data.DataLoader(range(10**6), num_workers=1))"
    program = " ".join(script(inference(before=loader, each="next(batches); time.sleep(float(sys.argv[1]))")))
    time_steps, frozen = rounds.Program.time_steps, []

    def time_steps_and_see_all_freeze(self, steps):
        time_steps(self, steps)
        wait_until(lambda: all(one.info["status"] == psutil.STATUS_STOPPED for one in pythons()))
        frozen.append(len(pythons()))

    def pythons():
        return [one for one in processes_in(Path.cwd()) if one.info["cmdline"][:2] == program.split()]

    monkeypatch.setattr(rounds.Program, "time_steps", time_steps_and_see_all_freeze)
    monkeypatch.setattr("compare_backend.commands.schedule._MOST_TIMED_STEPS", 10)
    monkeypatch.setattr("compare_interface.commands.LOOKS", (2,))
    sides = ["--base_command", f"{program} 0", "--comparison_command", f"{program} 0.1"]
    outputs = ["-o", "out/report.xlsx", "--json", "report.json", "--html", "report.html", "--fail_on", "slower"]
    status, output, _ = command(*sides, *outputs)
    report = json.loads(Path("report.json").read_text())
    assert max(frozen) == 4  # two programs, each with its worker
    assert (status, report["verdict"]) == (1, "regressed") and report["step"]["comparison_ms"] > 100
    assert "took turns for 2 rounds" in report["remarks"][0] and Path("report.html").exists()
    assert "report_runs" in output
    times = [json.loads(path.read_text()) for path in sorted(Path("out/report_runs").glob("**/step_times.json"))]
    assert times[0]["round"] == times[2]["round"] != times[1]["round"] == times[3]["round"]
