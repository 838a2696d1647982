"""Settings of a whole run are named as their user would, in both directions, and only where they changed."""

import json

import pytest

from compare_backend.findings.explain.module_names import dotted_names
from compare_backend.report.words import say
from compare_interface import compare
from tests.captures import CAPTURES, needs_captures
from tests.findings.test_causes import call, compared
from tests.synthetic import Kineto
from tests.trees.test_lost_work import LAYER, replays


def remarks(result):
    return " ".join(result.remarks).lower()


def bare_run(path, body, steps=4):
    trace = Kineto()
    for step in range(steps):
        with trace.step(step):
            body(trace, step)
            trace.synchronize()
    return trace.write(path)


def bare(tmp_path, base, comparison, steps=4):
    return compare(bare_run(tmp_path / "a.json", base, steps), bare_run(tmp_path / "b.json", comparison, steps))


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("ampere_sgemm_128x64_tn", "cutlass_80_tensorop_s1688gemm_256x128_16x3_tn_align4", "tf32 is now on"),
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_tn", "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_ffma", "tf32 is now off"),
        ("volta_sgemm_128x64_nn", "volta_fp16_s884gemm_fp16_128x128_nn", "in float16 instead of float32"),
        ("ampere_sgemm_128x64_tn", "ampere_bf16_s16816gemm_bf16_128x128_tn", "in bfloat16 instead of float32"),
        ("nvjet_tst_256x128_64x4_TNT", "nvjet_qqtst_128x128_TNT", "in float8 instead of bfloat16"),
        ("Cijk_Alik_Bljk_SB_MT128x128", "Cijk_Alik_Bljk_BBS_BH_MT256x256", "in bfloat16 instead of float32"),
        ("ampere_sgemm_128x64_tn", "ampere_sgemm_64x64_tn", ""),
    ],
)
def test_a_precision_is_read_from_kernel_names(old, new, said, tmp_path):
    result = bare(
        tmp_path, lambda t, _: t.op("aten::mm", 900, kernel=old), lambda t, _: t.op("aten::mm", 300, kernel=new)
    )
    assert said in result.findings[0].reason.lower()
    assert ("tf32" in remarks(result) or "instead of" in remarks(result)) == bool(said)


def transformer(batch, tokens):
    def body(trace, step):
        length = tokens(step) if callable(tokens) else tokens
        call(trace, "aten::linear", 5 * batch * length + 100, [[batch, length, 64], [64, 64]])
        call(trace, "aten::softmax", batch * length + 100, [[batch, 4, length, length]], kernel="softmax")

    return body


def test_a_larger_batch_comes_with_the_time_per_sample(tmp_path):
    result = bare(tmp_path, transformer(2, 50), transformer(8, 50))
    assert "the batch grew from 2 to 8" in result.findings[0].reason
    assert "0.4 to 0.325 ms on the device" in remarks(result)  # 800 us / 2 and 2,600 us / 8


def test_a_longer_sequence_is_no_larger_batch(tmp_path):
    assert "batch" not in remarks(bare(tmp_path, transformer(2, 50), transformer(2, 100)))


def test_a_kv_cache(tmp_path):
    assert "kv cache is now on" in remarks(bare(tmp_path, transformer(1, lambda step: 90 + step), transformer(1, 1)))
    assert "kv cache" not in remarks(bare(tmp_path, transformer(1, 90), transformer(1, 1)))


def test_dropout_gone(tmp_path):
    def training(trace, step):
        trace.op("aten::mm", 500)
        trace.op("aten::native_dropout", 200, kernel="fused_dropout_kernel_vec")

    (finding,) = bare(tmp_path, training, lambda trace, _: trace.op("aten::mm", 500)).findings
    assert finding.reason.startswith("dropout is gone")


KERNELS = {"aten::mm": 900, "aten::gelu": 200, "aten::add": 100, "aten::sum": 300, "aten::softmax": 400}


def slowed(factor, since=0, also=1):
    def body(trace, step):
        for name, time in KERNELS.items():
            trace.op(name, round(time * (factor if step >= since else 1) * (also if name == "aten::add" else 1)))

    return body


def test_a_device_that_slows_down_is_one_finding(tmp_path):
    (finding,) = bare(tmp_path, slowed(1), slowed(1.3, since=2), 8).findings
    assert (finding.name, finding.timing) == ("the whole device", "slower")
    assert "from step 2 on" in finding.reason
    assert "1.30x" in finding.reason


def test_a_kernel_that_is_slower_than_the_device_explains_keeps_its_finding(tmp_path):
    findings = bare(tmp_path, slowed(1), slowed(1.3, also=2)).findings
    assert [finding.name for finding in findings] == ["the whole device", "aten::add"]


def test_one_slow_kernel_is_not_the_device(tmp_path):
    assert [finding.name for finding in bare(tmp_path, slowed(1), slowed(1, also=9)).findings] == ["aten::add"]


def graph_runs(tmp_path, base, comparison):
    for name, events in (("a", base), ("b", comparison)):
        (tmp_path / f"{name}.json").write_text(json.dumps({"traceEvents": events}))
    return compare(tmp_path / "a.json", tmp_path / "b.json")


@pytest.mark.parametrize("place", [0, 7, 18])
@pytest.mark.parametrize("way", [1, -1])
def test_a_kernel_lost_from_every_replay_is_no_change(place, way, tmp_path):
    graph = LAYER[1:] + LAYER * 3
    runs = replays([graph] * 4), replays([graph] * 4, lambda _, at: at == place)
    if place == 18:  # only the host's wait shows when a graph's last kernel ended
        for events in runs:
            launches = [event for event in events if event["name"] == "cudaGraphLaunch"]
            wait = {"name": "cudaDeviceSynchronize", "dur": sum(time + 1 for _, time in graph) + 2, "args": {}}
            events += [launch | wait | {"ts": launch["ts"] + 6} for launch in launches]
    result = graph_runs(tmp_path, *runs[::way])
    assert result.verdict == "inconclusive"
    assert "the profiler lost them" in " ".join(result.warnings)


def test_a_kernel_that_was_removed_from_a_graph_is_a_gain(tmp_path):
    graph = LAYER * 4
    assert graph_runs(tmp_path, replays([graph] * 4), replays([graph[:6] + graph[7:]] * 4)).verdict == "improved"


@needs_captures
@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("graph_size_exceeded", "graph replay was lost in 14 of 20 steps"),
        ("pageable_copy", "pageable"),
        ("throttling_sets_in", "the last 5 of 8"),
    ],
)
def test_the_first_finding_has_the_known_cause(name, said):
    result = compare(CAPTURES / "causes" / name / "base", CAPTURES / "causes" / name / "new")
    assert (result.verdict, said in result.findings[0].reason) == ("regressed", True)


@needs_captures
def test_a_kv_cache_without_shapes():
    result = compare(*(CAPTURES / "causes" / "unmarked_generation" / side for side in ("base", "new")))
    assert (result.verdict, "KV cache is now on" in result.findings[0].reason) == ("improved", True)


@needs_captures
def test_overlong_kernels_are_a_warning_and_no_finding():
    result = compare(*(CAPTURES / "causes" / "overlong_kernel" / side for side in ("base", "new")))
    assert (result.verdict, result.findings) == ("unchanged", [])
    assert any("6 kernel(s)" in warning for warning in result.warnings)


@needs_captures
def test_a_cut_table_of_kernels_is_no_gain(tmp_path):
    whole = CAPTURES / "ascend/qwen3-csv-only/rank_0_ascend_pt/ASCEND_PROFILER_OUTPUT"
    lines = (whole / "kernel_details.csv").read_text().splitlines(keepends=True)
    (tmp_path / "kernel_details.csv").write_text("".join(lines[: int(0.7 * len(lines))]))
    (tmp_path / "op_statistic.csv").write_bytes((whole / "op_statistic.csv").read_bytes())
    result = compare(whole, tmp_path)
    assert result.verdict == "inconclusive"
    assert sum("op_statistic.csv" in warning for warning in result.warnings) == 1


def test_many_modules_are_named_by_their_class_and_parent(tmp_path):
    def blocks(duration):
        def body(trace, place):
            for parent, time in (("Attention", 100), ("MLP", duration)):
                with trace.module(f"{parent}_{place}"):
                    for number in range(2):
                        with trace.module(f"Linear_{4 * place + 2 * (parent == 'MLP') + number}"):
                            call(trace, "aten::mm", time)

        return body

    (finding,) = compared(tmp_path, blocks(100), blocks(200), "AAAA").findings
    assert "the Linears in MLP" in finding.reason


def test_dotted_names_share_their_numbers():
    names = [f"layers.{number}.mlp.fc1" for number in (7, 0, 1, 2, 3)] + ["head"]
    assert say(dotted_names(names)) == "layers.{0-3,7}.mlp.fc1, head"


def test_a_numbered_module_is_placed_in_its_caller(tmp_path):
    def blocks(duration):
        def body(trace, place):
            with trace.module(f"Linear_{place}"):
                call(trace, "aten::mm", duration if place == 2 else 100)

        return body

    (finding,) = compared(tmp_path, blocks(100), blocks(400)).findings
    assert (finding.name, finding.reason.startswith("in C_0;")) == ("Linear_2", True)


def test_the_optimizers_setting_explains_its_time_on_the_host_and_its_added_calls(tmp_path):
    def updating(operator, calls, python_us):
        def step(trace, _):
            trace.op("aten::mm", 2000)
            trace.synchronize()
            with trace.annotation("Optimizer.step#SGD.step"):
                trace.wait(python_us)
                for _call in range(calls):
                    trace.op(operator, 20 / calls)

        return step

    result = bare(tmp_path, updating("aten::_foreach_add_", 1, 10), updating("aten::add_", 4, 1000))
    (waiting,) = (finding for finding in result.findings if finding.kind == "idle")
    assert "foreach=False" in waiting.reason
    assert not any("aten::add_" in warning for warning in result.warnings)
