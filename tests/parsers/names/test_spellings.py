"""One kernel pairs however a profiler spells it, and devices and collectives are known by their real names."""

import pytest

from compare_backend.model.trace import Capture, Kind, Phase
from compare_backend.parsers.names.spellings import demangled, respellings
from compare_backend.parsers.peaks import peaks_of
from compare_backend.trees.steps.iterations import with_steps
from compare_interface import compare
from tests.parsers.kineto.traces import kernel, read_events
from tests.synthetic import Kineto

KINETO = (
    "void at::native::vectorized_elementwise_kernel<8, at::native::GeluKernel(at::TensorIteratorBase&)::{lambda()#2}"
    "::operator()() const::{lambda(float)#1}, std::array<char*, 3ul> >(int, at::native::Gelu, std::array<char*, 3ul>)"
)
NSIGHT = (
    "void at::native::vectorized_elementwise_kernel<(int)8, at::native::GeluKernel(at::TensorIteratorBase &)::"
    "[lambda() (instance 3)]::operator ()() const::[lambda(float) (instance 1)], std::array<char *, (unsigned long)3>>"
    "(int, T2, T3)"
)


def test_two_profilers_spellings_pair_but_other_templates_do_not():
    wider = NSIGHT.replace("(int)8", "(int)4")
    assert respellings([KINETO, "gemm"], [NSIGHT, wider, "gemm"]) == {NSIGHT: KINETO}
    assert not respellings(["Memcpy HtoD (Pinned -> Device)"], ["Memcpy HtoD (Pageable -> Device)"])


def test_a_respelt_kernel_is_slower_and_not_replaced(tmp_path):
    for side, (name, duration) in enumerate([(KINETO, 100), (NSIGHT, 300)]):
        trace = Kineto()
        for step in range(3):
            with trace.step(step):
                trace.kernel("gemm", 900)
                trace.kernel(name, duration)
                trace.synchronize()
        trace.write(tmp_path / f"{side}.json")
    (finding,) = compare(tmp_path / "0.json", tmp_path / "1.json").findings
    assert (finding.timing, finding.diff_ms, "adds" in finding.reason) == ("slower", pytest.approx(0.2), False)


def test_mangled_names_are_shown_demangled(tmp_path):
    trace = read_events(tmp_path, [kernel("_ZN2ck6kernelILi8EEEvPf", 10, 5)])
    assert trace.text[trace.work.name[0]] == "void ck::kernel<8>(float*)"
    assert demangled("_Znot a symbol") == "_Znot a symbol"


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("direct_dcp_kv_gather_multimem_kernel", Kind.COMMUNICATION),
        ("void vllm::minimax_reduce_rms_kernel_lamport<8>(int)", Kind.COMMUNICATION),
        ("void at::native::reduce_kernel<512>(int)", Kind.COMPUTE),
    ],
)
def test_collectives_over_peer_memory(name, kind, tmp_path):
    assert read_events(tmp_path, [kernel(name, 10, 5)]).work.kind.tolist() == [kind]


def test_sglang_verifies_in_decode_steps(tmp_path):
    trace = Kineto()
    for _ in range(3):
        with trace.annotation("step[VERIFY bs=8]"):
            trace.op("aten::mm", 50)
            trace.synchronize()
    steps = with_steps(read_events(tmp_path, trace.events)).steps
    assert (steps.phase.tolist(), steps.requests.tolist()) == ([Phase.DECODE] * 3, [8] * 3)


@pytest.mark.parametrize(
    ("device", "float32"),  # the vendors' data sheets; an MI250X is two devices
    [("AMD Instinct MI250X/MI250", 95.7 / 2), ("NVIDIA A100 80GB PCIe", 19.5), ("Tesla V100-PCIE-32GB", 14)],
)
def test_peaks(device, float32):
    assert peaks_of(Capture("", "GPU", device)).tflops["float32"] == float32
