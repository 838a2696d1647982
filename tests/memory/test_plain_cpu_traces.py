"""Real traces from PyTorch's profiler alone, which began after the model and its optimizer were made."""

import copy
from contextlib import nullcontext
from functools import cache

import pytest

from compare_interface import InputError, analyze, compare
from tests.memory.inputs import MIB, rows_of, summary_of

torch = pytest.importorskip("torch")
from torch import nn, optim  # noqa: E402

WIDTH = 128
LAYER = (WIDTH * WIDTH + WIDTH) * 4 / MIB


class Homemade(optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})
        self.means = {weight: torch.zeros_like(weight) for weight in self.param_groups[0]["params"]}

    @torch.no_grad()
    def step(self):
        for weight, mean in self.means.items():
            weight.sub_(mean.lerp_(weight.grad, 0.1))


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    @cache
    def trace(optimizer=optim.SGD, depth=3, batch=8, passes=1, averaged=False, zeroes=False, detail="", **settings):
        def set_up():
            model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(depth))).requires_grad_(bool(optimizer))
            update = optimizer and optimizer(model.parameters(), lr=1e-3, **settings)
            average, inputs = averaged and copy.deepcopy(model).requires_grad_(False), torch.ones(batch, WIDTH)

            def step():
                for _ in range(passes):
                    loss = model(inputs).sum()
                    if update:
                        loss.backward()
                if update:
                    update.step()
                    update.zero_grad(set_to_none=not zeroes)
                for mean, weight in zip(average.parameters(), model.parameters(), strict=True) if average else ():
                    mean.lerp_(weight.detach(), 0.1)

            step()
            return step

        step = None if "early" in detail else set_up()
        options = {"record_shapes": "shapes" in detail, "with_stack": "stack" in detail}
        schedule = torch.profiler.schedule(wait=0, warmup=0, active=2, repeat=1)
        with torch.profiler.profile(profile_memory=True, schedule=schedule, **options) as profiler:
            step = step or set_up()
            for _ in range(2):
                step()
                profiler.step()
        path = tmp_path_factory.mktemp("plain") / "trace.json"
        profiler.export_chrome_trace(str(path))
        return path

    return trace


pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize(
    ("change", "states"),
    [
        ({"optimizer": optim.Adam}, 2),
        ({"optimizer": optim.AdamW, "foreach": True, "amsgrad": True}, 3),
        ({"optimizer": optim.AdamW, "fused": True, "amsgrad": True, "detail": "shapes"}, 3),
        ({"optimizer": optim.Adam, "zeroes": True, "passes": 2}, 2),
        ({"momentum": 0.9}, 1),
    ],
)
def test_an_optimizers_state_is_inferred(traced, change, states):
    result = compare(traced(), traced(**change), fail_on="memory:5%")
    rows = rows_of(result)
    assert next(iter(rows.items())) == ("optimizer state", (0, pytest.approx(states * 3 * LAYER)))
    assert rows["weights"] == (3 * LAYER, 3 * LAYER)
    assert result.failed_gates
    assert "inferred" in summary_of(result)


INFERENCE = {"optimizer": None}


@pytest.mark.parametrize(
    ("both", "base", "comparison", "status"),
    [
        ({}, {}, {"maximize": False}, 0),  # a rerun
        ({}, {"batch": 64}, {}, 0),
        ({}, {"optimizer": optim.Adam}, {}, 0),
        ({}, {"optimizer": optim.Adam}, {"optimizer": optim.AdamW, "fused": True}, 0),
        ({}, {}, {"depth": 4}, 1),
        ({}, {}, {"averaged": True}, 2),
        ({}, {}, {"optimizer": Homemade}, 2),
        ({"optimizer": Homemade}, {"batch": 64}, {}, 0),
        ({}, {"optimizer": Homemade}, {"momentum": 0.9}, 2),
        ({"detail": "early"}, {}, {"averaged": True}, 1),
        (INFERENCE, {"batch": 64}, {}, 0),
        (INFERENCE, {}, {"depth": 6}, 2),
        (INFERENCE | {"detail": "shapes"}, {}, {"depth": 6}, 2),
        (INFERENCE | {"detail": "shapes stack"}, {}, {"depth": 6}, 1),
        (INFERENCE | {"detail": "shapes stack"}, {"passes": 2}, {"passes": 4}, 0),
    ],
)
def test_the_gate_passes_only_what_the_traces_can_vouch_for(traced, both, base, comparison, status):
    paths = [traced(**both, **own) for own in (base, comparison)]
    with pytest.raises(InputError, match=r"predates? the trace") if status == 2 else nullcontext():
        assert len(compare(*paths, fail_on="memory:5%", enable_kernel_compare=True).failed_gates) == status


def test_what_the_trace_saw_is_not_counted_twice(traced):
    late, early = (compare(traced(detail=when), traced(optim.Adam, detail=when)) for when in ("", "early"))
    rises = [one.peak_memory.comparison_bytes - one.peak_memory.base_bytes for one in (late, early)]
    assert rises[0] == pytest.approx(rises[1], rel=0.01)


def test_a_saved_profile_keeps_what_was_inferred(traced, tmp_path):
    analyze(traced(optim.Adam), save=tmp_path / "adam.profile")
    assert rows_of(compare(traced(), tmp_path / "adam.profile"))["optimizer state"] == (0, 2 * 3 * LAYER)
