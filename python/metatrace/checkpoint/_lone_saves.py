"""How ranks that save on their own agree on which save they make, and learn that all of them have finished it.

PyTorch ends such a save with a barrier, so the ranks make their saves in step. We add one barrier, to a group's first
save, and otherwise use the job's key-value store: saves on several threads may meet each other's collectives in any
order.
"""

from __future__ import annotations

import collections
import dataclasses
import inspect
import os
import threading
import uuid
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch.distributed.checkpoint.utils import _DistWrapper


@dataclasses.dataclass(frozen=True)
class LoneSave:
    """Without an id, the library numbers the saves into a folder. 0 ranks is an unknown number."""

    save_id: str = ""
    ranks: int = 0
    # The store's counts of the ranks that have finished: of those that save under this path, and of all.
    tallies: tuple[str, ...] = ()

    def once_all_have_finished(self, action: Callable[[], None]) -> None:
        """Follows this rank's commit. `action` runs after PyTorch's barrier, if every rank has made its own."""
        saving: Any = _calling_ranks()
        if not self.tallies:
            return
        for tally in self.tallies:
            _store().add(tally, 1)

        def barrier() -> None:
            del saving.barrier
            saving.barrier()
            # Saves that overlap may share a number, and are then told apart by their paths alone.
            is_alone = self.save_id == _runs[_group_of(saving)].sole_save
            if any(_store().add(tally, 0) == self.ranks for tally in self.tallies[: 2 if is_alone else 1]):
                action()

        saving.barrier = barrier


class _Run:
    """The saves of one process group. The store may outlive its processes, so they count under a name of their own."""

    def __init__(self, saving: _DistWrapper, group: dist.ProcessGroup) -> None:
        key = f"metatrace/run/{group.group_name}"
        if saving.rank == 0:
            _store().set(key, uuid.uuid4().hex)
        saving.barrier()
        self._name = _store().get(key).decode()
        self._saves_into: collections.Counter[str] = collections.Counter()
        self.sole_save = ""

    def next_save(self, folder: Path, ranks: int) -> LoneSave:
        place = os.path.realpath(folder)
        self._saves_into[place] += 1
        key = f"metatrace/{self._name}/{place!a}/{self._saves_into[place]}"
        own = f"{self._name}-{self._saves_into.total()}"
        # Threads that save into two folders may come in another order on each rank, so the first rank's id holds.
        save_id = _store().compare_set(key, "", own).decode()
        self.sole_save = own if save_id == own else ""
        return LoneSave(save_id, ranks, (f"{key}/finished", f"metatrace/{save_id}/finished"))


_runs: weakref.WeakKeyDictionary[dist.ProcessGroup, _Run] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def is_one_of_several() -> bool:
    """Whether PyTorch is saving or loading on several ranks that can hear from each other."""
    caller = _calling_ranks()
    return caller is not None and caller.get_world_size() > 1 and dist.get_backend() != "fake"


def begin_lone_save(folder: Path) -> LoneSave:
    saving = _calling_ranks()
    ranks = int(saving.get_world_size()) if saving else 0
    if saving is None or not is_one_of_several():
        return LoneSave(ranks=ranks)
    group = _group_of(saving)
    with _lock:
        if group not in _runs:
            _runs[group] = _Run(saving, group)
        return _runs[group].next_save(folder, ranks)


def _group_of(saving: _DistWrapper) -> dist.ProcessGroup:
    return saving.group or dist.distributed_c10d._get_default_group()


def _store() -> dist.Store:
    return dist.distributed_c10d._get_default_store()


def _calling_ranks() -> _DistWrapper | None:
    """PyTorch tells a writer or a reader its rank, but not the group, which may be a part of the job."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith("torch.distributed.checkpoint"):
            for value in frame.f_locals.values():
                if isinstance(value, _DistWrapper):
                    return value
        frame = frame.f_back
    return None
