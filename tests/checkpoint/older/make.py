"""Writes a file of DTensors for each of 4 ranks, into a folder named for the PyTorch that runs this."""

from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

WHOLE = torch.arange(77.0).view(11, 7)


def part(local, mesh, *placements):
    return DTensor.from_local(local.clone(), mesh, placements, shape=WHOLE.shape, stride=WHOLE.stride())


folder = Path(__file__).with_name(".".join(torch.__version__.split(".")[:2]))
folder.mkdir(exist_ok=True)
for rank in range(4):
    dist.init_process_group("fake", rank=rank, world_size=4, store=FakeStore())
    mesh = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("a", "b"))
    rows = WHOLE.chunk(2)[rank % 2]
    state = {
        "rows": part(rows, mesh["b"], Shard(0)),
        "tiles": part(rows.chunk(2, 1)[rank // 2], mesh, Shard(1), Shard(0)),
    }
    torch.save(state, folder / f"{rank}.pt")
    dist.destroy_process_group()
