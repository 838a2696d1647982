import pytest

from compare_backend.beans.kernel_names import kernel_name
from compare_interface import InputError, compare
from tests.beans.building import AscendKernels, compared, rows, workbook
from tests.captures import CAPTURES, needs_captures
from tests.synthetic import Kineto

FORWARD, BACKWARD, VECTOR = "Flash Attention (Forward)", "Flash Attention (Backward)", "Vector (No Trans)"
# As a replayed graph shows them, with no operator to help.
GPU_KERNELS = {
    "Matmul (Cube)": [
        "nvjet_sm90_tst_128x192_64x5_2x1_v_bz_coopB_NTN",
        "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64",
        "void cutlass::Kernel2<cutlass_80_wmma_tensorop_bf16_s161616gemm_bf16_32x32_128x2_tn_align8>(Params)",
        "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, int, float>(cublasGemvParamsEx<int>)",
        "Cijk_Alik_Bljk_BBS_BH_Bias_HAS_SAV_UserArgs_MT16x16x256_MI16x16x1",
        "triton_tem_fused_addmm_3",
    ],
    "Matmul (Vector)": ["void cublasLt::splitKreduce_kernel<32, 16, int, float>(cublasLt::cublasSplitKParams<float>)"],
    f"{FORWARD} (Cube)": [
        "void pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits<64, 128, cutlass::bfloat16_t> >(Params)",
        "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<float> > >(Params)",
        "cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7_64x128x64",
        "fmha_cutlassF_bf16_aligned_64x64_rf_sm80(Params)",
        "attn_fwd",
        "triton_tem_fused_flex_attention_0",
    ],
    f"{BACKWARD} (Cube)": [
        "cudnn_generated_fort_native_sdpa_sm90_flash_bprop_wgmma_f16_knob_26_64x64x64",
        "void flash_bwd_dq_dk_dv_loop_seqk_parallel_kernel<Flash_bwd_kernel_traits<64> >(Flash_bwd_params)",
        "bwd_kernel_dk_dv",
        "fmha_cutlassB_f32_aligned_64x64_k64_dropout_sm80(Params)",
    ],
    f"{BACKWARD} (Vector)": [
        "void cudnn::fusion::compute_dot_do_o_specialized<true, 64>(void const*)",
        "void cudnn::fusion::convert_dq_to_16bits<true>(void const*)",
    ],
    "Conv (Forward) (Cube)": [
        "void cutlass__5x_cudnn::Kernel<cutlass_tensorop_bf16_s16816fprop_optimized_bf16_256x64_32x4>(Params)",
        "igemm_fwd_gtcx3_nhwc_bf16_bx0_ex1_bt128x128x32",
        "volta_scudnn_winograd_128x128_ldg1_ldg4_relu_tile148t_nt_v1",
    ],
    "Conv (Backward) (Cube)": [
        "sm90_xmma_wgrad_implicit_gemm_indexed_bf16bf16_bf16f32",
        "void cutlass_cudnn::Kernel<cutlass_tensorop_f16_s16816dgrad_optimized_f16_128x128_32x3>(Params)",
        "igemm_wrw_gtcx3_nhwc_bf16_bx0_ex1_bt128x64x32",
        "_ZN2ck16tensor_operation6device37kernel_batched_gemm_xdlops_bwd_weightINS_4",
    ],
    "Page Attention": ["kernel_unified_attention_2d", "void vllm::paged_attention_v1_kernel<float, 128>(float*)"],
    "Vector (Trans)": ["batched_transpose_16x32_half"],
    VECTOR: [
        "triton_poi_fused_convolution_relu_0",
        "triton_per_fused__scaled_dot_product_flash_attention_matmul_transpose_4",
        "void at::native::vectorized_elementwise_kernel<4, cutlass::bfloat16_t, gemm_epilogue>(int)",
        "_ZN10fbgemm_gpu25permute_2D_lengths_kernelIiEEviiPKT_",
        "convert_fp8_kernel",
        "broadcast_kernel",
    ],
}
# Level0 records no type and no core.
ASCEND_KERNELS = {
    "Matmul (Cube)": ["aclnnMm_MatMulCommon_MatMulV2", "MatMul57"],
    f"{FORWARD} (Cube)": ["aclnnFlashAttentionScore_FlashAttentionScore_FlashAttentionScore"],
    f"{BACKWARD} (Cube)": ["FlashAttentionScoreGrad"],
    "Conv (Forward) (Cube)": ["Conv2D1"],
    "Conv (Backward) (Cube)": ["Conv2DBackpropInput5"],
    "Conv (Backward) (Vector)": ["Conv2DBackpropFilter10_MemSet"],
    "SDMA (Tensor Move)": ["aclnnInplaceCopy_TensorMoveAiCore_TensorMove"],
    "Vector (Trans)": ["trans_Cast_22", "aclnnMm_TransData_TransData"],
    VECTOR: ["aclnnMm_MatMulCommon_MemSet", "BroadcastTo", "SigmoidGrad", "AdaptiveAvgPool3dGrad", "PowGrad"],
}


def cases(kernels):
    return [(name, label) for label, names in kernels.items() for name in names]


def finest_class(tmp_path, run, **options):
    """Of a run's only kernel: the last row before E2E Time."""
    table = compared(tmp_path, run, run, enable_profiling_compare=True, **options).tables["OverallMetrics"]
    return table["Index"].iloc[-2].strip()


def replayed(name):
    trace = Kineto()
    trace.kernel(name, 10, api="cudaGraphLaunch")
    return trace


@pytest.mark.parametrize(("name", "label"), cases(GPU_KERNELS))
def test_gpu_kernels_by_name(tmp_path, name, label):
    assert finest_class(tmp_path, replayed(name)) == label


@pytest.mark.parametrize(("name", "label"), cases(ASCEND_KERNELS))
def test_level0_ascend_kernels_by_name(tmp_path, name, label):
    assert finest_class(tmp_path, AscendKernels((name, "N/A", "N/A", 10))) == label


@pytest.mark.parametrize(
    ("outer", "inner", "kernel", "label"),
    [
        ("aten::conv2d", "aten::addmm", "sgemm", "Conv (Forward) (Cube)"),
        ("aten::convolution_backward", "aten::sum", "reduce_kernel", "Conv (Backward) (Vector)"),
        ("aten::linear", "aten::addmm", "elementwise_kernel", "Matmul (Vector)"),
        ("aten::_scaled_dot_product_cudnn_attention", "aten::fill_", "fill_kernel", f"{FORWARD} (Vector)"),
    ],
)
def test_the_outermost_telling_operator_decides_the_family(tmp_path, outer, inner, kernel, label):
    trace = Kineto()
    with trace.operator(outer):
        trace.op(inner, 10, kernel=kernel)
    assert finest_class(tmp_path, trace) == label


@needs_captures
@pytest.mark.parametrize(
    "runs",
    [
        ("h200/gpt/base", "h200/gpt/cuda_graph"),
        ("ascend/alexnet-910b/text-level1/rank0_ascend_pt", "ascend/alexnet-910b/text-level0/rank0_ascend_pt"),
    ],
)
def test_less_detail_gives_the_same_classes(runs):
    table = compare(*(CAPTURES / run for run in runs), enable_profiling_compare=True).tables["OverallMetrics"]
    counts = rows(table[table["Base Number"] != "/"], "Index", "Base Number", "Comparison Number")
    matrix = [row for row in counts if "Cube" in row[0] or "Attention" in row[0]]
    assert len(matrix) >= 3
    assert [row for row in matrix if row[1] != row[2]] == []


def test_a_users_file_replaces_the_lists_that_it_names(tmp_path):
    lists = tmp_path / "classes.ini"
    lists.write_bytes("[OP_MASK]\r\nCUBE_MASK = Mine,\r\n  other,\r\n".encode("utf-8-sig"))
    assert finest_class(tmp_path, replayed("mine_kernel"), kernel_classes=lists) == "Cube"
    book = workbook(tmp_path, replayed("sgemm"), replayed("sgemm"), "--kernel_classes", str(lists))
    assert book["OverallMetrics"]["A6"].value.strip() == "Matmul (Vector)"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(b"CUBE_MASK = a", "OP_MASK"), (b"[OP_MASK]\nCUBE = a", "unknown list CUBE"), (b"\xff\xfe[\0", "UTF-8")],
)
def test_a_bad_file_is_named(tmp_path, content, complaint):
    (tmp_path / "classes.ini").write_bytes(content)
    with pytest.raises(InputError, match=f"classes.ini.*{complaint}"):
        finest_class(tmp_path, replayed("sgemm"), kernel_classes=tmp_path / "classes.ini")


@pytest.mark.parametrize(
    ("label", "family", "name"),
    [
        ("void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm>(Params)", "Kernel2", "cutlass_80_tensorop_s1688gemm"),
        ("void internal::gemvx::kernel<int, int, float>(Params)", "kernel", "gemvx"),
        ("void internal::gemvx::kernel<__nv_bfloat16>(Params)", "kernel", "gemvx"),
        ("void kernel<128>(float*)", "kernel", "kernel"),
    ],
)
def test_a_generic_launcher_is_named_by_what_it_does(label, family, name):
    assert kernel_name(label, family) == name
