"""A cell is coloured only where its change is large enough to matter."""

import numpy as np
import pytest

from compare_backend.model.sheet import Tone
from compare_interface import compare
from tests.beans.building import compared, operators, tones, training
from tests.captures import CAPTURES, needs_captures
from tests.synthetic import Kineto

WORSE, BETTER, NEUTRAL = Tone.WORSE, Tone.BETTER, Tone.NEUTRAL


def test_a_change_must_pass_both_floors(tmp_path):
    """The step takes 10,000 us, so the floors are 5% of the call and 50 us."""
    base = operators(("my::a", 8000), ("my::b", 900), ("my::c", 1000), ("my::d", 100))
    comparison = operators(("my::a", 8390), ("my::b", 951), ("my::c", 940), ("my::d", 149))
    result = compared(tmp_path, base, comparison)
    assert tones(result, "OperatorCompare", "Diff Ratio") == [NEUTRAL, WORSE, BETTER, NEUTRAL]
    assert tones(result, "KernelCompare", "Diff Total Ratio") == [NEUTRAL, WORSE, BETTER, NEUTRAL]
    keener = compared(tmp_path, base, comparison, min_change=4, min_step_share=0.4)
    assert tones(keener, "OperatorCompare", "Diff Ratio") == [WORSE, WORSE, BETTER, WORSE]


def test_a_parent_is_not_coloured_for_its_child(tmp_path):
    result = compared(tmp_path, training(100), training(150))
    assert tones(result, "ModuleCompareStatistic", "Diff Total Ratio")[:4] == [NEUTRAL, NEUTRAL, WORSE, WORSE]


def test_operators_that_were_not_recorded_are_no_change(tmp_path):
    bare = Kineto()
    bare.kernel("mm_kernel", 100, api=None)
    result = compared(tmp_path, operators(("aten::mm", 100)), bare)
    for name in ("OperatorCompareStatistic", "OperatorCompare"):
        assert tones(result, name, "Diff Ratio") == [NEUTRAL, NEUTRAL]


def repeated(count, pause=0):
    trace = Kineto()
    for number in range(count):
        with trace.step(number):
            with trace.module("Net_0"), trace.operator("aten::mm"):
                trace.wait(pause)
                trace.kernel("sgemm", 100)
            trace.op("aten::sum", 50)
            trace.kernel("orphan", 50, api=None)
            trace.synchronize()
    return trace


def coloured(result):
    columns = ((sheet.name, column) for sheet in result._outcome.sheets for column in sheet.columns)
    return {name for name, column in columns if "Diff" in column.header and np.any(column.tones)}


def test_more_steps_are_no_change(tmp_path):
    assert coloured(compared(tmp_path, repeated(3), repeated(5))) == set()


@pytest.mark.parametrize(("pauses", "tone"), [((0, 1000), WORSE), ((1000, 0), BETTER), ((1000, 1500), NEUTRAL)])
def test_host_time_is_coloured_only_beyond_drift(tmp_path, pauses, tone):
    result = compared(tmp_path, *(repeated(3, pause) for pause in pauses))
    assert tones(result, "ApiCompare", "Diff Self Ratio")[0] == tone
    assert tones(result, "OverallMetrics", "Diff Ratio")[-3:] == [tone] * 3  # Free Time, Free and E2E Time


@needs_captures
@pytest.mark.parametrize("runs", [("base", "rerun"), ("base", "three_steps"), ("three_steps", "rerun")])
def test_the_same_code_has_no_coloured_cell(runs):
    result = compare(*(CAPTURES / "h200" / "gpt" / run for run in runs))
    assert len(result.tables) >= 9
    assert coloured(result) == set()
