"""A rank of a job that records three runs: `torchrun --nproc-per-node 2 gloo_job.py OUT_DIR`."""

import sys
from pathlib import Path

import torch
from torch import distributed, nn

from compare_interface import record


class Mixer(nn.Module):
    """Wasted work changes its time, and not its result."""

    def __init__(self, wasted):
        super().__init__()
        self.wasted, self.scratch = wasted, torch.ones(512, 512)

    def forward(self, values):
        for _ in range(self.wasted):
            self.scratch @ self.scratch
        return values.tanh()


def record_run(folder, wasted):
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(128, 128), Mixer(wasted), nn.Linear(128, 8)))
    # Small enough to need no fresh pages, whose cost differs many times over between identical runs.
    batch = torch.randn(64, 128) + distributed.get_rank()
    record(model, lambda: model(batch).square().mean().backward(), folder, steps=5, warmup=1)


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    for name in ("base", "rerun", "slow"):
        record_run(Path(sys.argv[1], name), 40 if (name, distributed.get_rank()) == ("slow", 1) else 4)
    distributed.barrier()
    distributed.destroy_process_group()
