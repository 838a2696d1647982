"""Causes on real recordings of PyTorch on the CPU, with neither Python frames nor shapes."""

import contextlib

import pytest

from compare_interface import compare

torch = pytest.importorskip("torch")

SETTINGS = {
    "eager": ("eager attention replaces fused", "replaces unfused, eager attention"),
    "math": ("math backend replaces fused", "replaces sdpa's unfused math backend"),
    "checkpoint": ("checkpointing is now on", "checkpointing is now off"),
    "reentrant": ("checkpointing is now on", "checkpointing is now off"),
    "loop": ("foreach=false instead of foreach=true", "foreach=true instead of foreach=false"),
    "dropout": ("dropout is now on", "dropout is gone"),
    "autocast": ("autocast (mixed precision) is now on", "autocast (mixed precision) is now off"),
}


def record(path, setting):
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.checkpoint import checkpoint

    layer, functions = torch.nn.Linear(16, 16), torch.nn.functional
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1, foreach=setting != "loop")
    batch = torch.randn(2, 2, 8, 16, requires_grad=True)

    def block(x):
        x = functions.dropout(
            layer(functions.gelu(functions.layer_norm(layer(x), (16,)))), 0.1 * (setting == "dropout")
        )
        if setting == "eager":
            return (x @ x.mT).softmax(-1) @ x
        with sdpa_kernel(SDPBackend.MATH) if setting == "math" else contextlib.nullcontext():
            return functions.scaled_dot_product_attention(x, x, x)

    schedule = torch.profiler.schedule(wait=0, warmup=1, active=3, repeat=1)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], schedule=schedule) as profiler:
        for _ in range(4):
            with torch.autocast("cpu", enabled=setting == "autocast"):
                again = setting in ("checkpoint", "reentrant")
                output = checkpoint(block, batch, use_reentrant=setting == "reentrant") if again else block(batch)
            output.sum().backward()
            optimizer.step()
            profiler.step()
    profiler.export_chrome_trace(str(path))
    return path


@pytest.mark.parametrize("setting", SETTINGS)
def test_one_setting_is_named_and_no_other(setting, tmp_path):
    runs = record(tmp_path / "a.json", None), record(tmp_path / "b.json", setting)
    for way, expected in zip((1, -1), SETTINGS[setting], strict=True):
        said = " ".join(compare(*runs[::way]).remarks).lower()
        assert {words for both in SETTINGS.values() for words in both if words in said} == {expected}
