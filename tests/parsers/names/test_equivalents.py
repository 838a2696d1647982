import pytest

from compare_backend.parsers.names.equivalents import family
from tests.beans.building import compared, operators, rows, sides
from tests.synthetic import Kineto

ENGINE = "autograd::engine::evaluate_function: "


@pytest.mark.parametrize(
    "names",
    [
        ("aten::cudnn_convolution", "aten::miopen_convolution"),
        ("aten::cudnn_convolution", "aclnnConvolution"),
        ("aten::miopen_convolution", "Conv2D"),
        ("aten::miopen_convolution_backward", "aclnnConvolutionBackward"),
        ("aten::cudnn_batch_norm", "aten::miopen_batch_norm"),
        ("aten::scaled_dot_product_attention", "npu::npu_fusion_attention"),
        ("FlashAttnFunc", "aten::_scaled_dot_product_cudnn_attention"),
        (ENGINE + "ScaledDotProductFlashAttentionBackward0", ENGINE + "NpuFusionAttentionBackward0"),
        ("aten::_fused_adamw_", "npu::npu_apply_adam_w"),
        ("multi_tensor_adam", "aclnnApplyAdamWV2"),
    ],
)
def test_equivalents_share_a_row(tmp_path, names):
    tables = compared(tmp_path, operators((names[0], 30)), operators((names[1], 20))).tables
    shown = ("Operator Name", "Comparison Operator Name", "Diff Duration(ms)")
    assert rows(tables["OperatorCompareStatistic"], *shown) == [(*names, -0.01)]
    assert rows(tables["OperatorCompare"], *sides("Operator Name")) == [names]


@pytest.mark.parametrize(
    "names",
    [
        ("aten::cudnn_convolution", "aclnnConvolutionBackward"),
        ("aten::_flash_attention_forward", "npu::npu_fusion_attention_grad"),
        ("aten::_fused_adam_", "aten::_fused_sgd_"),
        ("aten::conv2d", "aten::conv_transpose2d"),
        ("aten::conv2d", "_" * 150),
    ],
)
def test_different_jobs_stay_apart(names):
    assert family(names[0]) != family(names[1])


def test_a_name_that_both_runs_have_keeps_its_row(tmp_path):
    both = ("aten::cudnn_convolution", 30), ("aten::miopen_convolution", 20)
    table = compared(tmp_path, operators(both[0]), operators(*both)).tables["OperatorCompareStatistic"]
    assert rows(table, "Operator Name", *sides("Operator Number")) == [(both[1][0], 0, 1), (both[0][0], 1, 1)]


def test_equivalents_that_call_each_other_are_one_host_call(tmp_path):
    nested = Kineto()
    with nested.operator("aten::_scaled_dot_product_flash_attention"):
        nested.op("aten::_flash_attention_forward", 5)
    table = compared(tmp_path, nested, operators(("npu::npu_fusion_attention", 5))).tables["ApiCompare"]
    assert rows(table[:1], *sides("Total Duration(ms)", "Self Time(ms)", "Calls"), "Comparison api name") == [
        (0.006, 0.004, 1, 0.004, 0.002, 1, "npu::npu_fusion_attention")
    ]
