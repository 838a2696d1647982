"""A routing choice that rounding flips is a note; a wrong router or expert is an origin."""

import pytest
import torch
from torch import nn

from compare_backend.accuracy.diagnosis.notices import RoutingFlipped
from tests.accuracy.diagnosis.subjects import TOKENS, fresh, judged, origins, spoil, training


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.experts = nn.Linear(16, 4), nn.ModuleList(nn.Linear(16, 16) for _ in range(4))
        self.choose = torch.argmax

    def forward(self, x):
        chosen, output = self.choose(self.gate(x), -1), torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            output[chosen == number] = expert(x[chosen == number])
        return output


def routed():
    """For the first token, expert 1 leads expert 0 by less than bfloat16 can tell."""
    model = fresh()
    model.blocks[0] = mixture = Mixture()
    scores = mixture.gate(model.embed(TOKENS[0, 0])).detach()
    mixture.gate.bias.data[:2] += torch.tensor([0.75, 0.75001]) - scores[:2]
    return model


@pytest.mark.parametrize("isolate", [False, True])
def test_a_flipped_near_tie_is_a_note(tmp_path, isolate):
    chosen = [int(m.blocks[0].gate(m.embed(TOKENS[0, 0])).argmax()) for m in (routed(), routed().bfloat16())]
    assert chosen == [1, 0]
    report = judged(tmp_path, routed(), routed().bfloat16(), training, isolate=isolate)
    assert (origins(report), report.failures, report.missing) == ({}, [], 0)
    assert RoutingFlipped(("blocks.0.gate",)) in report.highlights


@pytest.mark.parametrize("isolate", [False, True])
def test_wrong_choices_and_wrong_experts_are_still_origins(tmp_path, isolate):
    model = routed().bfloat16()
    model.blocks[0].choose = torch.argmin
    assert "blocks.0" in origins(judged(tmp_path, routed(), model, isolate=isolate))
    model = routed().bfloat16()
    spoil(model.blocks[0].experts[2], lambda y: 2 * y)
    assert "blocks.0.experts.2" in origins(judged(tmp_path, routed(), model, isolate=isolate))
