"""One rank under torchrun: `save FOLDER` trains a step and saves it, and `load FOLDER` loads each save and compares."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from states import facts, flat
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_map_only

from metatrace import checkpoint

SIDES = {"theirs": dcp, "ours": checkpoint}


def build(seed, lr):
    """Some weights have fewer rows than there are ranks."""
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(7, 13), torch.nn.LayerNorm(13), torch.nn.Linear(13, 2))
    model.register_buffer("table", torch.randn(3))
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    return model, torch.optim.Adam(model.parameters(), lr=lr)


def state_of(model, optimizer):
    return dict(zip(("model", "optim"), get_state_dict(model, optimizer), strict=True))


def gathered(state):
    return tree_map_only(DTensor, DTensor.full_tensor, state)


def save(folder):
    model, optimizer = build(seed=0, lr=0.25)
    model(torch.randn(5, 7)).square().sum().backward()
    optimizer.step()
    state = state_of(model, optimizer)
    whole = gathered(state)
    if dist.get_rank() == 0:
        torch.save(whole, folder / "whole.pt")
    for name, side in SIDES.items():
        dcp.save(state, storage_writer=side.FileSystemWriter(folder / name, thread_count=2))

    # F5: each rank on its own, with a value that differs between them.
    own = {"model": state["model"], "rank": dist.get_rank()}
    for name, writing in SIDES.items():
        dcp.save(own, storage_writer=writing.FileSystemWriter(folder / f"own-{name}"), use_collectives=False)
        for reading in SIDES.values():
            back = {"model": tree_map_only(torch.Tensor, torch.zeros_like, state["model"]), "rank": -1}
            dcp.load(back, storage_reader=reading.FileSystemReader(folder / f"own-{name}"))
            assert facts(gathered(back)) == facts(gathered(own))

    for saved in {"earlier": 1}, own:
        dcp.save(saved, storage_writer=checkpoint.FileSystemWriter(folder / "own-again"), use_collectives=False)
    (folder / "archives").mkdir(exist_ok=True)
    torch.save(state, folder / f"archives/{dist.get_rank()}.pt")

    saving = dcp.async_save(state, storage_writer=checkpoint.FileSystemWriter(folder / "async"))
    for tensor in flat(state["model"]).values():
        tensor.zero_()
    saving.result()


def load(folder):
    expected = facts(torch.load(folder / "whole.pt"))
    for writer in "theirs", "ours", "async", "converted":
        for reader, side in SIDES.items():
            model, optimizer = build(seed=1, lr=0.5)
            state = state_of(model, optimizer)
            dcp.load(state, storage_reader=side.FileSystemReader(folder / writer))
            set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optim"])
            assert facts(gathered(state_of(model, optimizer))) == expected
            if dist.get_rank() == 0:
                print(reader, "loaded", writer, flush=True)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    {"save": save, "load": load}[sys.argv[1]](Path(sys.argv[2]))
    dist.destroy_process_group()
    # The device mesh keeps Gloo's threads, and one that still drops a tensor as Python finalises aborts the process.
    os._exit(0)
