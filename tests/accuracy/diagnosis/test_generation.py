"""Generation is checked to its end, in a bounded size."""

from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest
import torch
from torch import nn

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


class Averaging(nn.Module):
    """Each token sees the mean of those so far, which a cache keeps as a sum and a count."""

    def __init__(self, miscount=0):
        super().__init__()
        self.embed, self.mix, self.head = nn.Embedding(40, 16), nn.Linear(16, 16), nn.Linear(16, 40)
        self.miscount = miscount

    def forward(self, tokens, cache=None):
        x = self.embed(tokens)
        total, seen = (cache.total, cache.seen) if cache else (0, 0)
        sums = total + x.cumsum(1)
        if cache:
            cache.total, cache.seen = sums[:, -1:], seen + tokens.shape[1] + self.miscount
        return self.head(x + self.mix(sums / (seen + torch.arange(1, tokens.shape[1] + 1)[:, None])))


def continuing(cached, length):
    @torch.no_grad()
    def step(model):
        text = new = torch.tensor([[3, 5, 8], [1, 2, 9]])
        cache = SimpleNamespace(total=0, seen=0) if cached else None
        for _ in range(length):
            new = model(new if cached else text, cache)[:, -1:].argmax(-1)
            text = torch.cat([text, new], 1)

    return lambda model: partial(step, model)


@pytest.mark.parametrize(("cached", "length"), [(True, 40), (False, 6)])
def test_generation_with_and_without_a_cache_agrees(tmp_path, cached, length):
    report = judged(
        tmp_path, fresh(Averaging), fresh(Averaging), continuing(cached, length), continuing(not cached, length)
    )
    assert (report.highlights[0], report.failures, report.missing, report.unfit) == (TokensAgree(length), [], 0, None)


def test_a_cache_that_miscounts_is_found(tmp_path):
    report = judged(tmp_path, fresh(Averaging), fresh(partial(Averaging, 1)), continuing(False, 6), continuing(True, 6))
    assert origins(report) == {"": "forward"} and "passes to mix" in reason(report, "")
