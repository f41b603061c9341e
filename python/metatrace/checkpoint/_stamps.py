"""What ranks that save on their own write down, so that a reader can tell whether their files belong together."""

from __future__ import annotations

import inspect
import os
import uuid
from pathlib import Path
from typing import NamedTuple

import torch.distributed as dist
from torch.distributed.checkpoint.utils import _DistWrapper


class Stamp(NamedTuple):
    """Without an id, the library numbers the saves into a folder. 0 ranks is an unknown number."""

    save_id: str = ""
    ranks: int = 0


def next_stamp(folder: Path) -> Stamp:
    """It uses the job's key-value store, and waits for no other rank."""
    ranks = _ranks_saving()
    if ranks == 1 or not dist.is_initialized() or dist.get_backend() == "fake":
        return Stamp(ranks=ranks)
    store = dist.distributed_c10d._get_default_store()
    # The store outlives the workers that torchrun restarts.
    prefix = f"metatrace/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    job = store.compare_set(f"{prefix}/job", "", uuid.uuid4().hex).decode()
    attempt = store.add(f"{prefix}/saves/{dist.get_rank()}/{os.fsencode(folder.resolve()).hex()}", 1)
    return Stamp(f"{job}-{attempt}", ranks)


def _ranks_saving() -> int:
    """PyTorch tells a writer its rank, but not the size of the group that saves, which may be a part of the job."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith("torch.distributed.checkpoint"):
            for value in frame.f_locals.values():
                if isinstance(value, _DistWrapper):
                    return int(value.get_world_size())
        frame = frame.f_back
    return 0
