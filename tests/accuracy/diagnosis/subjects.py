"""A small language model, and the comparison of two recorded steps of it."""

import copy

import torch
from torch import nn

from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.runs import compare_dumps
from compare_backend.report.words import say
from compare_interface import record

TOKENS = torch.arange(24).reshape(2, 12) * 7 % 40


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.act = nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU()
        self.down, self.drop, self.residual = nn.Linear(32, 16), nn.Dropout(0.2), 1.0

    def forward(self, x):
        return self.residual * x + self.drop(self.down(self.act(self.up(self.norm(x)))))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.blocks = nn.Embedding(40, 16), nn.Sequential(Block(), Block(), Block())
        self.head = nn.Linear(16, 40)

    def forward(self, tokens):
        return self.head(self.blocks(self.embed(tokens)))


def fresh(kind=Model):
    torch.manual_seed(0)
    return kind().eval()


def loss_of(model, tokens=TOKENS):
    return nn.functional.cross_entropy(model(tokens).float().flatten(0, 1), tokens.roll(-1).flatten())


def inference(model):
    return torch.no_grad()(lambda: model(TOKENS))


def training(model, optimizer=torch.optim.AdamW, before_update=lambda model: None, **settings):
    optimizer = optimizer(model.parameters(), **{"lr": 1e-3} | settings)

    def step():
        loss_of(model).backward()
        before_update(model)
        optimizer.step()
        optimizer.zero_grad()

    return step


def spoil(module, fault):
    module.register_forward_hook(lambda _module, _args, output: fault(output))


def scaled_gradient(factor):
    return lambda y: y.detach() + factor * (y - y.detach())


def judged(folder, base, candidate, step=inference, candidate_step=None, isolate=False, **options):
    base = copy.deepcopy(base)
    first = record(base, step(base), folder / "base", steps=0)
    second = record(
        candidate, (candidate_step or step)(candidate), folder / "new", 0, against=first if isolate else None
    )
    return compare_dumps(first, second, AccuracyOptions(**options))


def origins(report):
    return {module.name: module.phase for module in report.modules if module.verdict == "origin"}


def module(report, name):
    return next(module for module in report.modules if module.name == name)


def reason(report, name):
    return say(module(report, name).reason)


def said(notices):
    return " | ".join(map(say, notices))
