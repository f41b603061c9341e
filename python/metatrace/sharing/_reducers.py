"""What `install` puts in place of PyTorch's reducers.

A queue pickles on a thread of its own, where an error would lose the message. So these add no error to PyTorch's.
PyTorch would move any CPU storage that it is given, so it gets none that has not been checked.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import wraps
from multiprocessing.pool import Pool, ThreadPool
from multiprocessing.queues import JoinableQueue, Queue
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions
from torch.utils.data import get_worker_info
from torch.utils.hooks import warn_if_has_hooks

from .. import _core
from . import _copies, unpack
from ._attributes import attributes_of, set_attributes, warn
from ._heap import tensors_inside
from ._pickling import Reduced, stream_of, to_items
from ._racing_moves import EXPORTED, are_segments_named, host_storage, marking, move, move_together
from ._storages import is_in_shared_memory, is_named_by_pytorch, linking
from ._tensors import PLAIN, marks_of, view

_COPIED = (
    "a tensor is sent as a copy, so neither side will see the other's writes: moving it into shared memory would cut "
    "off a NumPy array, a mapped file or a DLPack export; to share it, call `sharing.share` on the array or the tensor "
    "before making the other, or send `tensor.clone()` if a copy is meant"
)
# The methods that return before another thread pickles their arguments.
_SENT_LATER = {
    Queue: ["put"],
    JoinableQueue: ["put"],
    Pool: ["apply_async", "map_async", "starmap_async", "imap", "imap_unordered"],
    ProcessPoolExecutor: ["submit"],
}
_WINDOW = -10  # For zlib: 1 KiB, and no header.
# By process, the first message that it packed.
_samples: dict[int, bytes] = {}


def register() -> None:
    for cls in *PLAIN, torch.UntypedStorage:
        earlier = ForkingPickler._extra_reducers[cls]  # type: ignore[attr-defined]
        if not isinstance(earlier, _InPlaceOf):
            ForkingPickler.register(cls, _InPlaceOf(earlier))
    if not hasattr(torch.Tensor.__dlpack__, EXPORTED):
        torch.Tensor.__dlpack__ = marking(torch.Tensor.__dlpack__)
        for cls, names in _SENT_LATER.items():
            for name in names:
                setattr(cls, name, _moving_first(getattr(cls, name)))


def _sent_of(channel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A pool's callbacks, from its fourth argument on, stay in this process."""
    if isinstance(channel, Pool):
        return args[:3], [value for name, value in kwargs.items() if not name.endswith("callback")]
    return args, kwargs


def _moving_first(method: Callable[..., Any]) -> Callable[..., Any]:
    """Until it returns, its caller changes no references. What does not move then is left to the sending thread."""

    @wraps(method)
    def moving(channel: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_ours = isinstance(ForkingPickler._extra_reducers[torch.Tensor], _InPlaceOf)  # type: ignore[attr-defined]
        if is_ours and get_worker_info() is None and not isinstance(channel, ThreadPool):
            with suppress(Exception):
                move_together(
                    [tensor for tensor in tensors_inside(_sent_of(channel, args, kwargs)) if type(tensor) in PLAIN]
                )
        return method(channel, *args, **kwargs)

    return moving


class _InPlaceOf:
    def __init__(self, theirs: Callable[[Any], Reduced]) -> None:
        self._theirs = theirs

    def __call__(self, value: Any) -> Reduced:
        reduced = self._reduce(value)
        if isinstance(value, torch.Tensor) and vars(value) and len(reduced) == 2:
            return *reduced, attributes_of(value), None, None, set_attributes
        return reduced

    def _reduce(self, value: Any) -> Reduced:
        is_by_name = are_segments_named()
        if (storage := host_storage(value)) is None:
            # The parts of a sparse tensor come back here as storages.
            return (None if is_by_name else _ours(value)) or self._theirs(value)
        with linking:
            is_shared = _share(storage, [] if value is storage else [value], is_by_name)
        if is_shared and not is_named_by_pytorch(storage) and (reduced := _ours(value)):
            return reduced
        if value is not storage:
            warn_if_has_hooks(value)
            if is_shared:
                layout = value.dtype, tuple(value.shape), value.stride(), value.storage_offset()
                return view, (storage, *layout, *marks_of(value))
        elif is_named_by_pytorch(storage):
            return _by_name(storage)
        elif is_shared and storage.is_shared():
            return self._theirs(storage)
        return _copies.reduce(value, storage, is_by_name=is_by_name)


def _share(storage: Any, sent: list[Any], is_by_name: bool) -> bool:
    """Whether the storage is in shared memory afterwards."""
    if is_in_shared_memory(storage):
        return True
    # A loader's batches go one way, so a copy loses nothing. It saves a search for arrays, which bar a resize.
    is_batch = get_worker_info() is not None
    if _copies.is_being_copied(storage) or (is_batch and not storage.resizable()):
        return False
    if move(storage, sent, is_by_name):
        return True
    if not is_batch:
        warn(_COPIED)
    return False


def _ours(value: Any) -> Reduced | None:
    with suppress(Exception):
        return _shortened(_core.pack_message(to_items(value, is_named=False, is_bare=True), stream_of))
    return None


def _shortened(message: bytes) -> Reduced:
    """A state dict must fit a pipe where PyTorch's does. Messages are alike, and a pickle holds the sample once."""
    sample = _samples.setdefault(os.getpid(), message)
    deflater = zlib.compressobj(wbits=_WINDOW, memLevel=2, zdict=sample)
    return _unpack_shortened, (sample, deflater.compress(message) + deflater.flush())


def _unpack_shortened(sample: bytes, rest: bytes) -> Any:
    return unpack(zlib.decompressobj(_WINDOW, sample).decompress(rest))


def _by_name(storage: Any) -> Reduced:
    """PyTorch's own reducer would move it again under the other strategy."""
    manager, name, nbytes = storage._share_filename_cpu_()
    storage._shared_incref()
    reductions.shared_cache[name] = reductions.StorageWeakRef(storage)
    return reductions.rebuild_storage_filename, (type(storage), manager, name, nbytes)
