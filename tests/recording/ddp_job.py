"""One rank of a two-process job: `python -m tests.recording.ddp_job RANK STORE_FILE OUT_DIR`."""

import sys

import torch
from torch import distributed, nn

from tests.recording.runs import record_briefly

if __name__ == "__main__":
    rank = int(sys.argv[1])
    distributed.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(1, 1, bias=False)))
    print(record_briefly(model, lambda: model(torch.tensor([rank + 1.0])).backward(), sys.argv[3]))
    distributed.barrier()
    distributed.destroy_process_group()
