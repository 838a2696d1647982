import pytest

from compare_backend.model.trace import Phase
from compare_backend.parsers.names.serving import Batch, batch_of

DECODE, PREFILL, MIXED = Phase.DECODE, Phase.PREFILL, Phase.MIXED


@pytest.mark.parametrize(
    ("name", "batch"),
    [
        ("execute_new_2_cached_30", Batch(MIXED, 32)),
        ("execute_new_0_cached_30", Batch(DECODE, 30)),
        ("execute_context_9(8155)_generation_37(37)", Batch(MIXED, 46, 8192)),
        ("execute_context_0(0)_generation_4(16)", Batch(DECODE, 4, 16)),
        ("execute_context_0(0)_generation_0(0)", Batch(Phase.NONE, 0, 0)),
        ("execute_context_1(888_788544)_generation_0(0)", Batch(PREFILL, 1, 888)),
        ("execute_12_context_1(sq10sk40sqsq100sqsk400)_generation_2(sq2sk70sqsq2sqsk70)", Batch(MIXED, 3, 12, 110)),
        ("step[EXTEND bs=15 toks=15360]", Batch(PREFILL, 15, 15360)),
        ("step[DECODE bs=32]", Batch(DECODE, 32, 32)),
        ("step[DECODE g_sk=900 bs=3 g_sqsk=900 g_sq=3]", Batch(DECODE, 3, 3, 900)),
        ("step[MIXED bs=3 c=1 g=2 c_sq=10 c_sk=40 g_sq=2 g_sk=70]", Batch(MIXED, 3, 12, 110)),
        ("step[TARGET_VERIFY bs=8]", Batch(DECODE, 8)),
        ("step[SOMETHING_NEW bs=8]", Batch(MIXED, 8)),
        ("[Executor] _forward_step 65: 1 ctx reqs, 0 gen reqs", Batch(PREFILL, 1, number=65)),
        ("[Executor] _forward_step: 0 ctx reqs, 7 gen reqs", Batch(DECODE, 7, 7)),
        ("[Executor] _forward_step 9: 2 ctx reqs, 100 ctx tokens, 32 gen reqs", Batch(MIXED, 34, 132, number=9)),
        ("prefill[bs=2 tok=14721 ctx=[7000, 7721]]", Batch(PREFILL, 2, 14721)),
        ("decode[bs=117/128 tok=117 d=117]", Batch(DECODE, 128, 117)),
    ],
)
def test_an_annotation_tells_its_batch(name, batch):
    assert batch_of(name) == batch


@pytest.mark.parametrize("name", ["decode", "step[3]", "execute_model", "prefill[0]", "step[DRAFT_EXTEND bs=4]", ""])
def test_other_names_open_no_step(name):
    assert batch_of(name) is None
