"""Generation is checked to its end, in a bounded size."""

from functools import partial
from itertools import count

import pytest
import torch

from compare_backend.accuracy.diagnosis.notices import TokenDiffers, TokensAgree
from tests.accuracy.diagnosis.subjects import fresh, judged, origins, reason, spoil


def small():
    model = fresh()
    del model.blocks[2], model.blocks[1]
    return model


@torch.no_grad()
def generate(model, length=64):
    tokens = [torch.tensor([[3]])]
    for _ in range(length):
        tokens.append(model(tokens[-1]).argmax(-1))
    return [int(token) for token in tokens[1:]]


def generating(model, length=64):
    return partial(generate, model, length)


def wrong_at(token, fault):
    model, calls = small(), count(1)
    spoil(model.blocks[0].down, lambda y: fault(y) if next(calls) == token else y)
    return model


@pytest.mark.parametrize("token", [5, 35, 64])
def test_the_token_and_the_module_are_named(tmp_path, token):
    report = judged(tmp_path, small(), wrong_at(token, lambda y: -30 * y), generating)
    expected, produced = generate(small())[token - 1], generate(wrong_at(token, lambda y: -30 * y))[token - 1]
    assert report.highlights[0] == TokenDiffers(token, 64, (expected, produced), False)
    assert (origins(report), report.unfit) == ({"blocks.0.down": "forward"}, None)
    assert f"in call {token}" in reason(report, "blocks.0.down")


def test_a_late_fault_that_changes_no_token_is_found(tmp_path):
    report = judged(tmp_path, small(), wrong_at(50, lambda y: 1.002 * y), generating)
    assert (origins(report), report.highlights[0]) == ({"blocks.0.down": "forward"}, TokensAgree(64))


def test_a_near_tie_that_rounding_flips_is_no_fault(tmp_path):
    def tied():
        model, first = small(), generate(small(), 1)[0]
        model.head.weight.data[first - 1], model.head.bias.data[first - 1] = (
            model.head.weight.data[first],
            model.head.bias.data[first] - 1e-5,
        )
        return model

    report = judged(tmp_path, tied(), tied().bfloat16(), generating)
    assert (report.failures, report.unfit, report.missing) == ([], None, 0)
    assert (report.highlights[0].number, report.highlights[0].by_rounding) == (1, True)


def test_a_later_token_costs_under_a_hundred_bytes_a_tensor(tmp_path):
    sizes = []
    for length in (40, 140):
        judged(tmp_path, small(), small(), partial(generating, length=length))
        sizes.append(sum(file.stat().st_size for file in (tmp_path / "new").rglob("*") if file.is_file()))
    assert 0 < sizes[1] - sizes[0] < 100 * 2 * len(list(small().modules())) * 100
