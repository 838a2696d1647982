"""A small transformer that trains on synthetic data. It updates its weights by hand, which halves the start-up.

The argument is the share by which each step is lengthened: the script then computes for that share of the processor
time that the step took, so the true slowdown is known, and suffers from a busy machine as the rest does.
"""

import sys
import time

import torch
from torch import nn

share = float(sys.argv[1])
torch.manual_seed(0)
model = nn.TransformerEncoderLayer(128, 4, 512, dropout=0, batch_first=True)
weights, batch, filler = list(model.parameters()), torch.randn(4, 48, 128), torch.randn(64, 64)


def extra_work(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        filler @ filler


while True:
    began = time.process_time()
    gradients = torch.autograd.grad(model(batch).square().mean(), weights)
    with torch.no_grad():
        torch._foreach_add_(weights, gradients, alpha=-1e-4)
    extra_work(share * (time.process_time() - began))
