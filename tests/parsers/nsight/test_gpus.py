"""Which GPU of which export is which rank."""

import pytest

from compare_backend.model.trace import Role
from compare_backend.parsers.read import read_trace
from compare_backend.parsers.workers import Reading
from compare_backend.pipeline.runs import find_job
from compare_interface import InputError, compare
from tests.parsers.ascend.reading import by_launcher
from tests.parsers.nsight.exports import Nsight, global_id, training
from tests.synthetic import Kineto


def traces(path):
    return {rank: read_trace(run.source, Reading()) for rank, run in find_job(path, None).runs.items()}


def matmuls(path):
    """The duration given to `training`, by rank."""
    return {rank: by_launcher(trace)["aten::mm"] / len(trace.steps) for rank, trace in traces(path).items()}


def machine(*durations, devices=range(8)):
    """A process for each duration. They all use the same correlation and thread ids."""
    export = Nsight()
    for pid, (duration, device) in enumerate(zip(durations, devices, strict=False), 40):
        export.add(training(duration), pid, device)
    return export


def test_each_gpu_is_a_rank_and_a_slowdown_stays_on_its_own(tmp_path):
    base, new = machine(1000, 1000).write(tmp_path / "a.sqlite"), machine(1000, 1600).write(tmp_path / "rank7.sqlite")
    assert matmuls(new) == {0: 1000, 1: 1600}
    assert {finding.rank for finding in compare(base, new, jobs=1).findings} == {1}


def test_mpi_ranks_win_over_device_numbers(tmp_path):
    export = machine(10, 20)
    export.tables["MPI_RANKS"] = [{"globalTid": global_id(pid, 1), "rank": rank} for pid, rank in ((40, 9), (41, 8))]
    assert matmuls(export.write(tmp_path / "a.sqlite")) == {8: 20, 9: 10}


def test_processes_that_each_see_one_gpu_are_told_apart(tmp_path):
    export = machine(10, 20, devices=(0, 0))
    export.tables["TARGET_INFO_CUDA_DEVICE"] = [{"pid": pid, "cudaId": 0, "gpuId": pid - 38} for pid in (40, 41)]
    export.tables["TARGET_INFO_GPU"] = [{"id": 2, "name": "H100"}, {"id": 3, "name": "H200"}]
    path = export.write(tmp_path / "a.sqlite")
    assert matmuls(path) == {2: 10, 3: 20}
    assert traces(path)[3].capture.device == "H200"


def test_a_rank_that_touches_anothers_gpu_brings_only_that_work(tmp_path):
    visitor = training(20)
    visitor.kernel("fill", 3)["args"]["device"] = 0
    first, second = traces(Nsight().add(training(10)).add(visitor, 41, 1).write(tmp_path / "a.sqlite")).values()
    assert (len(first.work), len(second.work)) == (17, 16)
    assert [(trace.host.role == Role.RUNTIME).sum() for trace in (first, second)] == [17, 16]
    assert (first.host.role == Role.STEP).sum() == 4


def test_a_launch_for_another_gpu_of_the_process_is_not_a_lost_kernel(tmp_path):
    run = Kineto()
    for device in (0, 1, 1):
        run.kernel("k", 5)["args"]["device"] = device
    found = traces(Nsight().add(run).write(tmp_path / "a.sqlite"))
    assert [trace.host.expects_work.sum() for trace in found.values()] == [1, 2]


def test_a_file_for_each_process_goes_by_its_name_or_else_its_device(tmp_path):
    for rank in (8, 9):
        machine(rank, devices=[rank - 8]).session(0).write(tmp_path / f"named/run_rank{rank}.sqlite")
        machine(rank, devices=[9 - rank]).session(0).write(tmp_path / f"plain/run_{rank}.sqlite")
    assert (matmuls(tmp_path / "named"), matmuls(tmp_path / "plain")) == ({8: 8, 9: 9}, {0: 9, 1: 8})


def test_machines_that_recorded_together_are_one_job_and_two_runs_are_refused(tmp_path):
    for name, second in (("job", 5), ("runs", 50)):
        machine(1, 2).session(0).write(tmp_path / name / "node9.sqlite")
        machine(3, 4).session(second).write(tmp_path / name / "node10.sqlite")
    assert matmuls(tmp_path / "job") == {0: 1, 1: 2, 2: 3, 3: 4}
    with pytest.raises(InputError, match=r"2 captures that are not different ranks \(node10.sqlite, node9.sqlite"):
        matmuls(tmp_path / "runs")


def test_repeated_capture_ranges_are_more_steps(tmp_path):
    for cycle in (1, 2):
        machine(10 * cycle, 100 * cycle).session(cycle).write(tmp_path / f"report.{cycle}.sqlite")
    assert matmuls(tmp_path) == {0: 15, 1: 150}
