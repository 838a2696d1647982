"""A plain training loop that needs only torch. It can be compiled, or run as a job on gloo."""

import os
import sys

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 128))
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
if "compiled" in sys.argv:
    model = torch.compile(model)
optimizer = torch.optim.AdamW(model.parameters())
while True:
    model(torch.randn(256, 128)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
