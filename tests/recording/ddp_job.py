"""One rank of a two-process job: `python -m tests.recording.ddp_job RANK STORE_FILE FOLDER`."""

import sys
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed import fsdp

from compare_interface import record
from tests.accuracy.diagnosis.subjects import fresh, scaled_gradient, spoil, training
from tests.recording.runs import record_briefly


def fully_sharded(model):
    for part in (*model.blocks, model):
        fsdp.fully_shard(part)
    return model


def wrapped(model, **options):
    policy = fsdp.wrap.ModuleWrapPolicy([type(model.blocks[0])])
    return fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=torch.device("cpu"), **options)


SHARDINGS = {"fsdp2": fully_sharded, "fsdp1": wrapped, "fsdp1 original": lambda m: wrapped(m, use_orig_params=True)}

if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[3])
    distributed.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(1, 1, bias=False)))
    print(record_briefly(model, lambda: model(torch.tensor([rank + 1.0])).backward(), folder / "job"))

    model = nn.parallel.DistributedDataParallel(fresh())
    record(model, training(model), folder / "ddp", steps=0)
    for name, shard in SHARDINGS.items():
        model, faulty = shard(fresh()), fresh()
        record(model, training(model), folder / name, steps=int(name == "fsdp2"), warmup=0)
        faulty.blocks[0].up.weight.data *= 1.5
        spoil(faulty.blocks[2].act, scaled_gradient(0.5))
        faulty = shard(faulty)
        record(faulty, training(faulty, weight_decay=0.2), folder / f"{name} faulty", steps=0, against=folder / name)
    distributed.barrier()
    distributed.destroy_process_group()
