"""A plain training loop that needs only torch. It can be compiled, made deep and narrow, or run as a job on gloo."""

import os
import sys

import torch
from torch import nn

torch.manual_seed(0)
width, layers = (16, 100) if "deep" in sys.argv else (256, 2)  # the optimizer's overhead counts among small weights
model = nn.Sequential(*(part for _ in range(layers) for part in (nn.Linear(width, width), nn.LayerNorm(width))))
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
if "compiled" in sys.argv:
    model = torch.compile(model)
optimizer = torch.optim.AdamW(model.parameters(), foreach="no_foreach" not in sys.argv)
while True:
    model(torch.randn(width, width)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
