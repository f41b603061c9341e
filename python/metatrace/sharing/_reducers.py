"""What `install` puts in place of PyTorch's reducers.

A queue pickles on a thread of its own, where an error would lose the message. So these add no error to PyTorch's.
PyTorch would move any CPU storage that it is given, so it gets none that has not been checked.
"""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from itertools import compress
from multiprocessing.reduction import ForkingPickler
from operator import call, contains, eq
from typing import Any

import torch
from torch.multiprocessing import reductions
from torch.utils.data import get_worker_info
from torch.utils.hooks import warn_if_has_hooks

from .. import _core
from . import _copies, unpack
from ._attributes import attributes_of, set_attributes, warn
from ._exports import is_unexported_in_use
from ._pickling import Reduced, stream_of, to_items
from ._storages import check_movable, is_in_shared_memory, is_named_by_pytorch, link_to_segment, linking, new_storage_on
from ._tensors import PLAIN, marks_of, view

_COPIED = (
    "a tensor is sent as a copy, so neither side will see the other's writes: moving it into shared memory would cut "
    "off a NumPy array, a mapped file or a DLPack export; to share it, call `sharing.share` on the array or the tensor "
    "before making the other, or send `tensor.clone()` if a copy is meant"
)
_ATTEMPTS = 3
_GLANCES = 10
_BUSY_SECONDS = 1
_EXPORTED = "_metatrace_exported"
_WINDOW = -10  # For zlib: 1 KiB, and no header.
# By process, the first message that it packed.
_samples: dict[int, bytes] = {}


def register() -> None:
    for cls in *PLAIN, torch.UntypedStorage:
        earlier = ForkingPickler._extra_reducers[cls]  # type: ignore[attr-defined]
        if not isinstance(earlier, _InPlaceOf):
            ForkingPickler.register(cls, _InPlaceOf(earlier))
    if not hasattr(torch.Tensor.__dlpack__, _EXPORTED):
        torch.Tensor.__dlpack__ = _marking(torch.Tensor.__dlpack__)


def _marking(export: Callable[..., Any]) -> Callable[..., Any]:
    """The mark shows an export that a busy thread makes after the references were counted."""

    @wraps(export)
    def marked(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(tensor) in PLAIN and torch._C._has_storage(tensor):
            setattr(tensor.untyped_storage(), _EXPORTED, True)
        return export(tensor, *args, **kwargs)

    setattr(marked, _EXPORTED, True)
    return marked


class _InPlaceOf:
    def __init__(self, theirs: Callable[[Any], Reduced]) -> None:
        self._theirs = theirs

    def __call__(self, value: Any) -> Reduced:
        reduced = self._reduce(value)
        if isinstance(value, torch.Tensor) and vars(value) and len(reduced) == 2:
            return *reduced, attributes_of(value), None, None, set_attributes
        return reduced

    def _reduce(self, value: Any) -> Reduced:
        # Under that strategy, a message outlives its sender, and PyTorch's helper cleans up after a kill.
        is_by_name = torch.multiprocessing.get_sharing_strategy() == "file_system"
        if (storage := _host_storage(value)) is None:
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


def _host_storage(value: Any) -> Any:
    """That of a CPU storage or an ordinary tensor, unless it is empty."""
    if isinstance(value, torch.Tensor):
        is_ordinary = value.layout is torch.strided and not value.is_nested and not value.is_quantized
        if not is_ordinary or (value.requires_grad and not value.is_leaf):
            return None
        value = value.untyped_storage()
    return value if value.device.type == "cpu" and value.nbytes() else None


def _share(storage: Any, sent: list[Any], is_by_name: bool) -> bool:
    """Whether the storage is in shared memory afterwards."""
    if is_in_shared_memory(storage):
        return True
    # A loader's batches go one way, so a copy loses nothing. It saves a search for arrays, which bar a resize.
    is_batch = get_worker_info() is not None
    if _copies.is_being_copied(storage) or (is_batch and not storage.resizable()):
        return False
    if _move(storage, sent, is_by_name):
        return True
    if not is_batch:
        warn(_COPIED)
    return False


def _move(storage: Any, sent: list[Any], is_by_name: bool) -> bool:
    """The thread that called `put` runs on, and the views that it makes meanwhile look like exports."""
    references = [partial(torch._C._storage_Use_Count, storage._cdata), *(tensor._use_count for tensor in sent)]
    counters = references + [partial(getattr, tensor, "_version") for tensor in sent if not tensor.is_inference()]
    # Both `.numpy()` and borrowed memory bar a resize.
    signs = [storage.resizable, partial(contains, vars(storage), _EXPORTED)]
    has_no_sign = tuple(map(call, signs)) == (True, False)
    for attempt in range(_ATTEMPTS):
        seen = {tuple(map(call, references))}
        for _ in range(_GLANCES if attempt else 0):
            time.sleep(0.001)
            seen.add(tuple(map(call, references)))
        before = tuple(map(call, counters))
        try:
            check_movable([storage], sent)
            if _swap(storage, is_by_name, counters, before):
                return True
        except _core.Unsupported:
            if seen == {tuple(map(call, references))} and (attempt > 0 or not has_no_sign):
                break
    # The storage may be in constant use, and a copy would lose writes that PyTorch shares.
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        is_free = has_no_sign and is_unexported_in_use(storage, _BUSY_SECONDS)
    return is_free and _swap(storage, is_by_name, signs, (True, False), keeps_old=True)


def _swap(
    storage: Any, is_by_name: bool, probes: list[Any], expected: tuple[Any, ...], *, keeps_old: bool = False
) -> bool:
    """Moves the storage, unless the probes give something else by then."""
    if not hasattr(storage, "_swap_data_ptr_"):
        storage.share_memory_()
        return True
    if is_by_name:
        shared, fresh = None, torch.UntypedStorage._new_using_filename_cpu(storage.nbytes()).copy_(storage)
    else:
        fresh = new_storage_on(shared := _core.SharedStorage.copy_of(storage.data_ptr(), storage.nbytes(), 0, False))
    # The iterators are lazy and run no bytecode, so no other thread runs between the comparison and the swap.
    is_unchanged = map(all, [map(eq, map(call, probes), expected)])
    if not list(map(storage._swap_data_ptr_, compress([fresh], is_unchanged))):
        return False
    if keeps_old:
        storage._metatrace_old_memory = fresh  # An operator may still be running on it.
    if shared:
        link_to_segment(storage, shared)
    return True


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
