"""Changes with a known owner, in a small transformer that is recorded on the CPU."""

import pytest

from compare_interface import compare, record
from tests.memory.inputs import MIB, rows_of, summary_of

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

WIDTH, HEADS = 64, 4


class Attention(nn.Module):
    def __init__(self, eager):
        super().__init__()
        self.qkv, self.eager = nn.Linear(WIDTH, 3 * WIDTH), eager

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = (q @ k.mT).softmax(-1) @ v if self.eager else nn.functional.scaled_dot_product_attention(q, k, v)
        return mixed.transpose(1, 2).flatten(2)


class Net(nn.Module):
    def __init__(self, eager, checkpointed):
        super().__init__()
        self.checkpointed, self.head = checkpointed, nn.Linear(WIDTH, 100)
        self.blocks = nn.ModuleList(
            nn.Sequential(Attention(eager), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
            for _ in range(4)
        )

    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.checkpointed else block(x)
        return self.head(x)


def recorded(folder, eager=False, checkpointed=False, optimizer=torch.optim.SGD, keeps=False):
    torch.manual_seed(0)
    model, batch, outputs = Net(eager, checkpointed), torch.randn(1, 128, WIDTH), []
    update = optimizer(model.parameters(), lr=1e-3)

    def step():
        output = model(batch)
        output.square().mean().backward()
        update.step()
        update.zero_grad()
        if keeps:
            outputs.append(output.detach())

    return record(model, step, folder, steps=4, warmup=1, max_elements=64)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("plain") / "run")


def leader(result):
    return next(iter(rows_of(result)))


def test_checkpointing_off(plain, tmp_path):
    result = compare(recorded(tmp_path / "run", checkpointed=True), plain, enable_memory_compare=True)
    assert leader(result) == "Linear"  # a block's hold 8 widths for each token, and its GELU 4
    assert "led by Linear" in summary_of(result)


def test_eager_attention(plain, tmp_path):
    assert leader(compare(plain, recorded(tmp_path / "run", eager=True), enable_memory_compare=True)) == "Attention"


def test_adam_for_sgd(plain, tmp_path):
    result = compare(plain, recorded(tmp_path / "run", optimizer=torch.optim.Adam), enable_memory_compare=True)
    weights = sum(parameter.nbytes for parameter in Net(False, False).parameters()) / MIB
    assert leader(result) == "optimizer state"
    assert rows_of(result)["optimizer state"] == (0, pytest.approx(2 * weights, rel=0.001))
    purposes = result.tables["PeakMemory"].query("View == 'purpose'").set_index("Name")["Base Size(MiB)"]
    assert purposes["weights"] == weights
    assert purposes["activations"] > 0


def test_a_list_that_keeps_each_output(plain, tmp_path):
    result = compare(plain, recorded(tmp_path / "run", keeps=True), enable_memory_compare=True)
    assert leader(result) == "head (Linear)"
    assert (result.peak_memory.base_growth_bytes, result.peak_memory.comparison_growth_bytes) == (0, 128 * 100 * 4)
