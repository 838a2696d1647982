"""What an Nsight Systems export becomes."""

import gzip
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from compare_backend.model.trace import Activity, Kind, Role
from compare_backend.parsers.folders.locate import find_sources
from compare_backend.parsers.notices import GraphsNotOpened
from compare_backend.parsers.read import read_trace
from compare_backend.parsers.workers import Reading
from compare_backend.trees.backward import autograd_spans, forward_operators
from compare_backend.trees.ledger import ledger_of
from compare_backend.trees.tree import build_tree
from compare_interface import InputError, compare
from tests.captures import CAPTURES, needs_captures
from tests.parsers.ascend.reading import by_kind, by_launcher, by_origin, read
from tests.parsers.nsight.exports import CALLS, COPIES, KERNELS, MEMSETS, RANGES, Nsight, training
from tests.synthetic import Kineto


def exported(trace, folder):
    return read(Nsight().add(trace).write(folder / "run.sqlite"))


def names(trace, role):
    return set(trace.text[trace.host.name[trace.host.role == role]])


@needs_captures
@pytest.mark.parametrize(("name", "launched"), [("before", 3986), ("after", 3577)])
def test_real_ledgers_equal_plain_sql(name, launched, tmp_path):
    packed = CAPTURES / f"nsight/mfu_2gpu_{name}.sqlite.gz"
    (tmp_path / "plain").write_bytes(gzip.decompress(packed.read_bytes()))
    traces = [read_trace(source, Reading()) for source in find_sources(packed)]
    assert [trace.capture.rank for trace in traces] == [0, 1]
    with closing(sqlite3.connect(tmp_path / "plain")) as database:
        for device, trace in enumerate(traces):

            def total(table, where="1", device=device):
                query = f"SELECT sum(end - start) FROM {table} WHERE deviceId = {device} AND {where}"
                return database.execute(query).fetchone()[0]

            nccl = "shortName IN (SELECT id FROM StringIds WHERE value LIKE 'nccl%')"
            assert ledger_of(build_tree(trace)).by_kind == {
                "compute": total(KERNELS, f"NOT {nccl}"),
                "communication": total(KERNELS, nccl),
                "copy": total(COPIES) + total(MEMSETS),
            }
            assert "alltoall" in trace.text[trace.work.collective]  # the kernel only says SendRecv
    assert sum(((trace.work.kind != Kind.COPY) & (trace.work.launch >= 0)).sum() for trace in traces) == launched


@needs_captures
def test_a_window_with_less_work_is_no_improvement():
    before, after = (CAPTURES / f"nsight/mfu_2gpu_{name}.sqlite.gz" for name in ("before", "after"))
    assert compare(before, after, jobs=1, disable_details=True).verdict != "improved"


@pytest.mark.parametrize("reverse", [False, True])
def test_one_job_is_the_same_in_both_formats_and_a_slowdown_shows_across_them(reverse, tmp_path):
    def written(matmul, as_nsight):
        trace, path = training(matmul), tmp_path / f"{matmul}-{as_nsight}"
        return Nsight().add(trace).write(path) if as_nsight else trace.write(path)

    base = written(1000, reverse)
    same = compare(base, written(1000, not reverse))
    assert (same.verdict, same.findings) == ("unchanged", [])
    slower = compare(base, written(1500, not reverse))
    assert slower.verdict == "regressed"
    assert [(finding.timing, finding.diff_ms) for finding in slower.findings] == [("slower", pytest.approx(0.5))]


def test_pytorchs_ranges_are_operators_with_shapes_and_backward_links(tmp_path):
    trace = exported(training(), tmp_path)
    assert by_launcher(trace) == {"aten::copy_": 80, "aten::mm": 4000, "aten::add": 1200, "aten::bmm": 8000}
    assert (names(trace, Role.ANNOTATION), trace.steps.number.tolist()) == ({"encoder"}, [0, 1, 2, 3])
    assert trace.text[trace.work.name[0]] == "Memcpy HtoD (Pageable -> Device)"
    matmuls = np.flatnonzero(trace.text[trace.host.name] == "aten::mm")
    assert trace.dims[trace.host.shapes[matmuls[0]]] == ((8, 64), (64, 32))
    parent = build_tree(trace).parent
    is_node, _ = autograd_spans(trace, parent)
    assert forward_operators(trace.host, parent, is_node)[is_node].tolist() == matmuls.tolist()


@pytest.mark.parametrize(
    ("label", "name", "role", "sequence"),
    [
        ("aten::mm, seq=7, sizes=[[2, 3]]", "aten::mm", Role.OPERATOR, 7),
        ("MmBackward, stashed seq=7", "MmBackward", Role.OPERATOR, 7),
        ("aten::empty", "aten::empty", Role.OPERATOR, -1),
        ("Optimizer.step#Adam.step, op_id = 3", "Optimizer.step#Adam.step", Role.OPTIMIZER, -1),
        ("prefill, sizes = large", "prefill, sizes = large", Role.ANNOTATION, -1),
        ("编码器", "编码器", Role.ANNOTATION, -1),
    ],
)
def test_a_range_is_told_by_its_text(label, name, role, sequence, tmp_path):
    run = Kineto()
    with run.span("nvtx", label), run.span("nvtx", "ncclGroupEnd"):
        run.kernel("k", 5)
    trace = exported(run, tmp_path)
    ranges = trace.host.take(trace.host.role != Role.RUNTIME)
    assert (trace.text[ranges.name].tolist(), ranges.role[0], ranges.sequence[0]) == ([name], role, sequence)


def test_calls_say_what_they_do_and_which_must_have_work(tmp_path):
    run = Kineto()
    run.kernel("early", 1, api=None)
    run.kernel("void at::native::<unnamed>::norm_kernel<(int)4>(T1 *)", 10)
    run.kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage)", 7, api="cuLaunchKernelEx")
    run.kernel("Memset", 2, "gpu_memset", api="cudaMemsetAsync_ptsz")
    with run.span("cuda_runtime", "cudaStreamSynchronize", correlation=99):
        pass
    trace = exported(run, tmp_path)
    assert trace.host.activity.tolist() == [Activity.LAUNCH, Activity.LAUNCH, Activity.COPY, Activity.SYNCHRONISATION]
    assert trace.host.expects_work.tolist() == [True, True, False, False]
    assert by_kind(trace) == {"compute": 11, "communication": 7, "copy": 2}
    assert (trace.text[trace.work.type[1]], trace.text[trace.work.collective[2]]) == ("norm_kernel", "allreduce")
    assert trace.work.queued_before.tolist() == [True, False, False, False]


def test_a_replayed_graph_counts_by_node_or_whole(tmp_path):
    run = Kineto()
    first = run.kernel("a", 30, api="cudaGraphLaunch")
    run.kernel("b", 12, api=None)["args"] = first["args"]
    export = Nsight().add(run)
    assert by_origin(read(export.write(tmp_path / "nodes.sqlite"))) == {"graph_replay": 42}
    one, other = export.tables.pop(KERNELS)
    export.tables["CUPTI_ACTIVITY_KIND_GRAPH_TRACE"] = [one | {"end": other["end"], "graphId": 2}]
    whole = read(export.write(tmp_path / "whole.sqlite"))
    assert (by_origin(whole), whole.capture.warnings) == ({"graph_replay": 42}, (GraphsNotOpened(1),))


@pytest.mark.parametrize(
    ("lost", "origins"),
    [([RANGES], {"outside_operators": 13280}), ([RANGES, CALLS, COPIES], {"no_launch_recorded": 13200})],
)
def test_tables_may_be_missing(lost, origins, tmp_path):
    export = Nsight().add(training())
    for table in lost:
        del export.tables[table]
    assert by_origin(read(export.write(tmp_path / "run.sqlite"))) == origins


def test_marks_and_ranges_that_never_closed_are_no_spans(tmp_path):
    export = Nsight().add(training())
    row = export.tables[RANGES][0]
    export.tables[RANGES] += [row | {"text": "open", "end": None}, row | {"text": "mark", "eventType": 34}]
    assert names(read(export.write(tmp_path / "run.sqlite")), Role.ANNOTATION) == {"encoder"}


def test_a_renamed_or_gzipped_export_reads_the_same_and_nothing_is_written_beside_it(tmp_path):
    data = Nsight().add(training()).write(tmp_path / "plain/结果 #1?.db").read_bytes()
    (tmp_path / "packed").mkdir()
    (tmp_path / "packed/run.sqlite.gz").write_bytes(gzip.compress(data))
    for folder in tmp_path.iterdir():
        assert by_kind(read(folder)) == {"compute": 13200, "copy": 80}
        assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("by_folder", [False, True])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "the database cannot be read"),
        (lambda data: data[:-100], "the database cannot be read"),
        (lambda data: gzip.compress(data)[:-300], "the gzip data is cut short"),
        (lambda data: data.replace(b"deviceId", b"deviceNo"), "has no column deviceId"),
    ],
    ids=["half", "last page", "gzip", "column"],
)
def test_a_damaged_export_is_refused(damage, message, by_folder, tmp_path):
    path = Nsight().add(training()).write(tmp_path / "run.sqlite")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=rf"run\.sqlite: .*{message}"):
        read(tmp_path if by_folder else path)


@pytest.mark.parametrize("time", [2**63 - 1, -(2**63)])
@pytest.mark.parametrize("table", ["CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME"])
def test_a_time_that_would_overflow_is_refused(table, time, tmp_path):
    path = Nsight().add(training()).write(tmp_path / "run.sqlite")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"UPDATE {table} SET start = ? WHERE rowid = 2", [time])
    with pytest.raises(InputError, match=rf"run\.sqlite: .*{table} holds a time that no clock gives"):
        read(path)


def test_a_foreign_database_and_an_export_without_cuda_are_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "users.sqlite")) as database:
        database.execute("CREATE TABLE users (id)")
    with pytest.raises(InputError, match=r"users\.sqlite: not an Ascend capture or an Nsight Systems export"):
        read(tmp_path / "users.sqlite")
    with pytest.raises(InputError, match=r"holds no CUDA kernels.*--trace=cuda"):
        read(Nsight().write(tmp_path / "cpu.sqlite"))
