"""How ranks that save on their own agree on which save they make, and learn that all of them have finished it.

PyTorch ends such a save with a barrier, so the ranks make their saves in step. We add no collective, since one on a
saving thread could meet another of the training loop's, and use the job's key-value store instead.
"""

from __future__ import annotations

import collections
import dataclasses
import inspect
import os
import re
import threading
import time
import uuid
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch.distributed.checkpoint.utils import _DistWrapper


@dataclasses.dataclass(frozen=True)
class LoneSave:
    """Without a run, the library numbers the saves into a folder. 0 ranks is an unknown number."""

    run: str = ""
    number: int = 0
    ranks: int = 0
    # The store's counts of the ranks that have finished: of those that save under this path, and of all.
    tallies: tuple[str, ...] = ()

    def after_barrier(self, publish: Callable[[bool], None]) -> None:
        """Follows this rank's commit. `publish` runs after PyTorch's barrier, and is told if all ranks made theirs."""
        saving: Any = _calling_ranks()
        if not self.tallies:
            return
        for tally in self.tallies:
            _store().add(tally, 1)

        def barrier() -> None:
            del saving.barrier
            saving.barrier()
            # Saves that overlap may share a number, and are then told apart by their paths alone.
            is_alone = self.number == _runs[_group_of(saving)].sole_save
            publish(any(_store().add(tally, 0) == self.ranks for tally in self.tallies[: 2 if is_alone else 1]))

        saving.barrier = barrier


def _process_start() -> float:
    ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


class _Run:
    """The saves of one process group. The store may outlive its processes, so they count under a name of their own."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self._key = f"metatrace/run/{group.group_name}"
        self._saves_into: collections.Counter[str] = collections.Counter()
        self._saves_like: collections.Counter[str] = collections.Counter()
        self._last_numbers: collections.Counter[str] = collections.Counter()
        self.sole_save = 0
        fresh = f"{uuid.uuid4().hex}-{time.time():.3f}"
        name = _store().compare_set(self._key, "", fresh).decode()
        # It is an earlier run's if this rank has used it before, or if it is older than this process.
        if _store().add(f"metatrace/{name}/{group.rank()}", 1) > 1 or float(name.split("-")[1]) < _process_start():
            name = _store().compare_set(self._key, name, fresh).decode()
            _store().add(f"metatrace/{name}/{group.rank()}", 1)

    def next_save(self, folder: Path, ranks: int) -> LoneSave:
        # A rank whose clock is far ahead may have replaced it.
        name, place = _store().get(self._key).decode(), os.path.realpath(folder)
        pattern = re.sub(r"\d+", "*", os.path.basename(place))
        self._saves_into[place] += 1
        self._saves_like[pattern] += 1
        key = f"metatrace/{name}/{place!a}/{self._saves_into[place]}"
        own = self._saves_into.total()
        # Threads that save into two folders may come in another order on each rank, so the first rank's number holds:
        # the first to save into this folder, or where each has its own, into one with a name like it.
        usual = _store().compare_set(f"metatrace/{name}/{pattern!a}/{self._saves_like[pattern]}", "", str(own))
        offered = max(int(usual), self._last_numbers[place] + 1)
        number = self._last_numbers[place] = int(_store().compare_set(key, "", str(offered)))
        self.sole_save = own if number == own else 0
        return LoneSave(name, number, ranks, (f"{key}/finished", f"metatrace/{name}-{number}/finished"))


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
            _runs[group] = _Run(group)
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
