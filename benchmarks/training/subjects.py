"""Small training runs on synthetic data, each of which can be run in a healthy variant or with a late fault."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import nn
from torch.nn import functional

from compare_interface import Recorder

FAULT_STEP = 30
FAULTS = ("nan", "learning rate", "momentum lost", "clipping", "weight decay")
# These two leave the optimizer's settings alone and start small, so only the curves' slow drift can show them.
SLOW_FAULTS = ("updates shrink", "decay by hand")
Batch = tuple[torch.Tensor, torch.Tensor]


@dataclass
class Subject:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    batch: Callable[[], Batch]
    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = functional.cross_entropy


def classifier() -> Subject:
    model = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10))
    teacher, data = torch.randn(32, 10), _data_generator()

    def batch() -> Batch:
        x = torch.randn(64, 32, generator=data)
        return x, (x @ teacher).argmax(1)

    return Subject(model, torch.optim.AdamW(model.parameters(), lr=3e-3), batch)


def convolutional() -> Subject:
    def stage(inputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))

    model = nn.Sequential(stage(3), stage(8), nn.Flatten(), nn.Linear(32, 4))
    patterns, data = torch.randn(4, 3, 8, 8), _data_generator()

    def batch() -> Batch:
        labels = torch.randint(4, (16,), generator=data)
        return 0.3 * patterns[labels] + torch.randn(16, 3, 8, 8, generator=data), labels

    return Subject(model, torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9), batch)


def regression() -> Subject:
    """It sees one batch again and again, so its loss falls until rounding is all that is left."""
    model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 1))
    x = torch.randn(32, 16)
    y = x @ torch.randn(16, 1)
    return Subject(model, torch.optim.Adam(model.parameters(), lr=1e-2), lambda: (x, y), functional.mse_loss)


class _Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(16, 32), nn.Parameter(torch.randn(8, 32))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(32, 2, 64, dropout=0.0, batch_first=True, norm_first=True) for _ in range(2)
        )
        self.head = nn.Linear(32, 16)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        states = self.tokens(tokens) + self.places
        for layer in self.layers:
            states = layer(states)
        return self.head(states).transpose(1, 2)


def transformer() -> Subject:
    """It learns to reverse a sequence, with a plateau whose end rounding can move."""
    model, data = _Transformer(), _data_generator()

    def batch() -> Batch:
        tokens = torch.randint(16, (16, 8), generator=data)
        return tokens, tokens.flip(1)

    return Subject(model, torch.optim.AdamW(model.parameters(), lr=5e-3), batch)


TOYS = {make.__name__: make for make in (classifier, convolutional, regression, transformer)}


def record_training(name: str, seed: int, folder: Path, steps: int, variant: str = "", fault: str = "") -> None:
    """`name` is one of `TOYS` or "trainer". `variant` is "", "bf16", "compiled" or "threads"."""
    torch.manual_seed(seed)
    torch.set_num_threads(2 if variant == "threads" else 1)
    if name == "trainer":
        _record_trainer(seed, folder, steps, variant, fault)
        return
    subject = TOYS[name]()
    model = torch.compile(subject.model) if variant == "compiled" else subject.model
    with Recorder(subject.model, folder, steps=0):
        for step in range(steps):
            x, y = subject.batch()
            with torch.autocast("cpu", torch.bfloat16, enabled=variant == "bf16"):
                output = model(x)
            subject.loss(output.float(), y).backward()
            nn.utils.clip_grad_norm_(model.parameters(), _clipping(fault, step))
            _step_with(fault, step, subject.optimizer)
            subject.optimizer.step()
            subject.optimizer.zero_grad()


def _record_trainer(seed: int, folder: Path, steps: int, variant: str, fault: str) -> None:
    import transformers as hf

    class Fault(hf.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            args.max_grad_norm = _clipping(fault, state.global_step)

        def on_pre_optimizer_step(self, args, state, control, optimizer, **_):
            _step_with(fault, state.global_step, optimizer)

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=32, use_cache=False, **sizes))
    counting = (torch.randint(32, (512, 1)) + torch.randint(1, 4, (512, 16)).cumsum(1)) % 32
    with TemporaryDirectory() as scratch:
        settings = hf.TrainingArguments(
            scratch,
            max_steps=steps,
            learning_rate=3e-3,
            warmup_steps=10,
            seed=seed,
            bf16=variant == "bf16",
            torch_compile=variant == "compiled",
            use_cpu=True,
            save_strategy="no",
            disable_tqdm=True,
        )
        rows = [{"input_ids": tokens, "labels": tokens} for tokens in counting]
        trainer = hf.Trainer(model, settings, train_dataset=rows, callbacks=[Fault()])
        trainer.remove_callback(hf.PrinterCallback)
        with Recorder(model, folder, steps=0):
            trainer.train()


def _clipping(fault: str, step: int) -> float:
    return 0.25 if fault == "clipping" and step >= FAULT_STEP else 1.0


def _step_with(fault: str, step: int, optimizer: torch.optim.Optimizer) -> None:
    """Applies the fault just before the optimizer's step."""
    if step < FAULT_STEP:
        return
    group, weights = optimizer.param_groups[0], optimizer.param_groups[0]["params"]
    if fault == "nan" and step == FAULT_STEP:
        weights[-1].grad.view(-1)[0] = torch.nan
    elif fault == "learning rate" and step == FAULT_STEP:
        group["lr"] *= 3
    elif fault == "momentum lost" and step == FAULT_STEP:
        optimizer.state.clear()
    elif fault == "weight decay":
        group["weight_decay"] = 0.1
    elif fault == "updates shrink":
        for state in optimizer.state.values():
            state.get("exp_avg", state.get("momentum_buffer")).mul_(max(1 - 0.002 * (step - FAULT_STEP), 0.5))
    elif fault == "decay by hand":
        for weight in weights:
            weight.data.mul_(max(1 - 0.0003 * (step - FAULT_STEP), 0.95))


def _data_generator() -> torch.Generator:
    return torch.Generator().manual_seed(int(torch.randint(1 << 30, ())))
