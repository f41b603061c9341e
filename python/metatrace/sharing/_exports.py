"""Finds the storages that a NumPy array or a DLPack export may point into.

PyTorch keeps no list of exports, but each holds a reference. A DLPack export holds the tensor that was exported, and
`.numpy()` holds a new tensor on the storage. So this counts the references to a storage and to each tensor on it, and
looks for the holder of each: a view, a gradient, an autograd node. One that has no holder is taken for an export.

The tensors of the message usually explain everything. The search widens only while they do not, last to the whole heap.
"""

from __future__ import annotations

import sys
import time
import weakref
from typing import Any

import torch

from ._census import Census
from ._heap import every_object, instances, maybe_bases

_PAUSE = 0.001
_MOST_IDLE_PAUSES = 30


def maybe_exported(storages: list[Any], sent: list[Any]) -> list[Any]:
    """Some of `storages` with a reference that nothing known explains. `sent` are the tensors of the message."""
    if known := [storage for storage in storages if vars(storage).get("_metatrace_array", lambda: None)() is not None]:
        return known
    census, doubtful = Census(sent), storages
    for widen in None, Census.add_modules, Census.add_young, Census.add_heap, Census.add_autograd:
        if widen:
            widen(census)
        if not (doubtful := [storage for storage in doubtful if not census.explains(storage)]):
            break
    else:
        return doubtful
    if not (tensors := [tensor for storage in storages for tensor in census.like_numpys(storage)]):
        return []
    census = Census([])  # Its references would have to be explained too.
    in_use = set(map(id, sent)) | {id(tensor) for tensor in tensors if tensor._use_count() > 1 or tensor.requires_grad}
    bases = maybe_bases(tensors, in_use.intersection(map(id, tensors)))
    for tensor in tensors:
        if isinstance(array := bases.get(id(tensor)), sys.modules["numpy"].ndarray):
            # While it lives, the next send needs no search.
            tensor.untyped_storage()._metatrace_array = weakref.ref(array)
    return [tensor.untyped_storage() for tensor in tensors if id(tensor) in bases]


def _do_others_run() -> bool:
    """Pauses, and tells whether the process's other threads used the time."""
    before = time.process_time() - time.thread_time()
    time.sleep(_PAUSE)
    return time.process_time() - time.thread_time() - before > _PAUSE / 10


def is_unexported_in_use(storage: Any, seconds: float) -> bool:
    """For a storage on which another thread runs operators, so that its references are never all explained at once.

    An operator's reference soon ends, and a DLPack export's stays. So it is enough that each tensor is explained once.
    """
    census = Census(instances(every_object(), torch.Tensor))
    doubtful = {storage._cdata, *(tensor._cdata for tensor in census.tensors_on(storage))}
    deadline, idle_pauses = time.monotonic() + seconds, 0
    while doubtful and time.monotonic() < deadline and idle_pauses < _MOST_IDLE_PAUSES:
        census = Census(census.tensors_on(storage) + census.results())
        census.add_modules()
        census.add_young()
        if doubtful & census.in_doubt(storage):
            census.add_saved(deadline)
        if (left := doubtful & census.in_doubt(storage)) != doubtful and census.still_holds(storage):
            doubtful = left
        idle_pauses = 0 if _do_others_run() else idle_pauses + 1
    return not doubtful
