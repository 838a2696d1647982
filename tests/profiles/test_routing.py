"""Siblings that are called by routing are judged together. Durations are microseconds."""

import random

import pytest

from compare_interface import compare
from tests.jobs import recorded


def mixture(seed, slowdown=1.0, name="Ffn", by_rows=False):
    """Two layers of 16 experts. Either four take a turn, or all share 160 rows; a step always takes as long."""
    rng, numbers = random.Random(seed), {}

    def module(trace, kind, *place):
        known = numbers.setdefault(kind, {})
        return trace.module(f"{kind}_{known.setdefault(place, len(known))}")

    def step(trace, _):
        for layer in range(2):
            with module(trace, "Layer", layer):
                trace.op("aten::attention", 1000)
                drawn = [*range(16), *rng.choices(range(16), k=144)] if by_rows else rng.sample(range(16), 4)
                for expert in sorted(set(drawn)):
                    with module(trace, name, layer, expert), module(trace, "Linear", layer, expert):
                        rows = drawn.count(expert)
                        trace.op("aten::mm", (2.5 * rows if by_rows else 100) * slowdown, shapes=[[rows, 8], [8, 8]])

    return step


@pytest.mark.parametrize("by_rows", [False, True])
def test_other_routing_is_no_change_and_a_slowdown_has_its_true_size(tmp_path, by_rows):
    base, other, slower = (
        recorded(tmp_path / f"{seed}.json", mixture(seed, slowdown, by_rows=by_rows), 5)
        for seed, slowdown in enumerate((1, 1, 1.25))
    )
    unchanged = compare(base, other)
    assert (unchanged.verdict, unchanged.findings) == ("unchanged", [])
    (finding,) = compare(base, slower).findings
    assert (finding.timing, finding.diff_ms) == ("slower", pytest.approx(2 * 400 * 0.25 / 1000))
    assert "routing" in finding.reason


def test_in_a_single_step_experts_are_known_by_name(tmp_path):
    runs = [recorded(tmp_path / f"{seed}.json", mixture(seed, name="Expert", by_rows=True), 1) for seed in (1, 2)]
    assert compare(*runs).findings == []


def test_layers_that_see_batches_of_varying_length_stay_apart(tmp_path):
    def layers(slow):
        def step(trace, number):
            for layer in range(4):
                with trace.module(f"Layer_{layer}"):
                    trace.op("aten::mm", 300 if slow and layer == 2 else 100, shapes=[[8 + number, 8]])

        return step

    result = compare(recorded(tmp_path / "a.json", layers(False)), recorded(tmp_path / "b.json", layers(True)))
    assert [finding.name for finding in result.findings] == ["Layer_2"]
