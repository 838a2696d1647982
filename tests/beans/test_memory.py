from compare_backend.model.sheet import Tone
from tests.beans.building import allocate, compared, operators, rows, sides, tones
from tests.synthetic import Kineto

MB = 2**20
STATISTIC = ("Operator Name", *sides("Allocated Duration(ms)", "Allocated Memory(MB)", "Operator Number"))


def run(workspace):
    trace = Kineto()
    with trace.operator("aten::linear"):  # from 1000
        with trace.operator("aten::empty"):
            allocate(trace, 1, 2 * MB)  # at 1002, and never freed
        trace.wait(1)
        allocate(trace, 2, workspace)  # at 1005
        trace.wait(9)
        allocate(trace, 2, -workspace)  # at 1015
        trace.kernel("sgemm", 5)
    trace.wait(5)
    allocate(trace, 3, MB // 2)
    return trace


def test_allocations_are_summed_and_frees_are_not_subtracted(tmp_path):
    result = compared(tmp_path, run(MB), run(4 * MB))
    assert rows(result.tables["MemoryCompareStatistic"], *STATISTIC, "Diff Memory(MB)", "Diff Ratio") == [
        ("aten::linear", 0.01, 3, 1, 0.01, 6, 1, 3, 2),
        ("[ NO OPERATOR ]", 0, 0.5, 1, 0, 0.5, 1, 0, 1),
    ]
    assert tones(result, "MemoryCompareStatistic", "Diff Ratio") == [Tone.WORSE, Tone.NEUTRAL]
    calls = result.tables["MemoryCompare"]
    assert rows(calls, *sides("Size(KB)"), "Diff Size(KB)", "Diff Ratio") == [(3072, 6144, 3072, 2)]
    assert calls["Base Allocated Details"][0].splitlines() == [
        "aten::empty, (1002.000, None), [duration: 0.0], [size: 2048.0]",
        "aten::linear, (1005.000, 1015.000), [duration: 10.0], [size: 1024.0]",
    ]


def test_a_run_without_memory_records_did_not_allocate_less(tmp_path):
    result = compared(tmp_path, operators(("aten::linear", 5)), run(MB))
    assert rows(result.tables["MemoryCompareStatistic"][:1], *STATISTIC) == [("aten::linear", 0, 0, 1, 0.01, 3, 1)]
    assert not any(tones(result, "MemoryCompareStatistic", "Diff Ratio") + tones(result, "MemoryCompare", "Diff Ratio"))
