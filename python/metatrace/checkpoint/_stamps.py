"""What ranks that save on their own write down, so that a reader can tell whether their files belong together."""

from __future__ import annotations

import inspect
import os
import uuid
import zlib
from typing import NamedTuple

import torch.distributed as dist
from torch.distributed.checkpoint.utils import _DistWrapper


class Stamp(NamedTuple):
    """Without an id, the library numbers the saves into a folder. 0 ranks is an unknown number."""

    save_id: str = ""
    ranks: int = 0


def next_stamp() -> Stamp:
    """It uses the job's key-value store, and waits for no other rank."""
    saving = _ranks_saving()
    ranks = int(saving.get_world_size()) if saving else 0
    if ranks == 1 or not dist.is_initialized() or dist.get_backend() == "fake":
        return Stamp(ranks=ranks)
    members = dist.get_process_group_ranks((saving and saving.group) or dist.group.WORLD)
    group = zlib.crc32(repr(members).encode())
    store = dist.distributed_c10d._get_default_store()
    # The store outlives the workers that torchrun restarts.
    prefix = f"metatrace/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    job = store.compare_set(f"{prefix}/job", "", uuid.uuid4().hex).decode()
    attempt = store.add(f"{prefix}/saves/{group}/{dist.get_rank()}", 1)
    return Stamp(f"{job}-{group:x}-{attempt}", ranks)


def _ranks_saving() -> _DistWrapper | None:
    """PyTorch tells a writer its rank, but not the group that saves, which may be a part of the job."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith("torch.distributed.checkpoint"):
            for value in frame.f_locals.values():
                if isinstance(value, _DistWrapper):
                    return value
        frame = frame.f_back
    return None
