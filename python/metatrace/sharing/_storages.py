"""PyTorch's storages on the library's. This uses private methods of `UntypedStorage`."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef, shared_cache

from .._core import InputError, SharedStorage, Unsupported
from . import pack, unpack
from ._exports import maybe_exported
from ._loans import Loan
from ._origin import is_sole_owner

_BORROWED = (
    "a storage of {} bytes is on the memory of a NumPy array, a buffer, a mapped file or a DLPack producer, and moving "
    "it into shared memory would cut it off from that; send `tensor.clone()`, or make the tensor from "
    "`sharing.share(array)`"
)
_EXPORTED = (
    "a NumPy array, a DLPack export or an extension holds a storage of {} bytes, and moving it into shared memory "
    "would leave that on the old memory; send `tensor.clone()`, drop the export, or call `sharing.share(tensor)` "
    "before making it"
)


class _Link(NamedTuple):
    """What PyTorch's storage holds of ours. It is stale if something has moved the storage since."""

    address: int
    shared: SharedStorage


# PyTorch's storages by the identity of ours.
_storages: weakref.WeakValueDictionary[int, torch.UntypedStorage] = weakref.WeakValueDictionary()
# Held from looking for a storage's link to making it, so that two threads do not each make one.
linking = threading.RLock()
os.register_at_fork(before=linking.acquire, after_in_parent=linking.release, after_in_child=linking.release)


def _link(storage: Any, shared: SharedStorage) -> SharedStorage:
    storage._metatrace = _Link(storage.data_ptr(), shared)
    _storages[shared.identity] = storage
    return shared


def _linked(storage: Any) -> SharedStorage | None:
    link: _Link | None = getattr(storage, "_metatrace", None)
    return link.shared if link and link.address == storage.data_ptr() else None


def _yes() -> bool:
    return True


def _pin_to_segment(storage: Any) -> None:
    """PyTorch takes a segment of ours for private memory. Without these, its own sharing would move the storage."""
    reference = weakref.ref(storage)
    storage.is_shared, storage.share_memory_ = _yes, reference
    storage._share_fd_cpu_ = partial(_by_descriptor, reference)
    storage._share_filename_cpu_ = partial(_by_name, reference)


def _by_descriptor(reference: Callable[[], Any]) -> tuple[int, int]:
    storage = reference()
    with linking:
        if not hasattr(storage, "_metatrace_descriptor"):
            storage._metatrace_descriptor = storage._metatrace.shared.open_descriptor()
            weakref.finalize(storage, os.close, storage._metatrace_descriptor).atexit = False
    return storage._metatrace_descriptor, storage.nbytes()


def _by_name(reference: Callable[[], Any]) -> tuple[Any, bytes, int]:
    """PyTorch's receiver looks a name up in its cache first. So the storage travels our way, and is put there."""
    name = os.urandom(16)
    return _Cached(reference(), name), name, reference().nbytes()


class _Cached(NamedTuple):
    storage: Any
    name: bytes

    def __reduce__(self) -> Any:
        return _put_in_cache, (pack(self.storage), self.name)


def _put_in_cache(message: bytes, name: bytes) -> Any:
    shared_cache[name] = StorageWeakRef(storage := unpack(message))
    return storage


def new_storage_on(shared: SharedStorage) -> torch.UntypedStorage:
    if shared.nbytes == 0:
        return torch.UntypedStorage(0, device="cpu" if shared.device < 0 else f"cuda:{shared.device}")
    if shared.device < 0:
        return torch.frombuffer(shared, dtype=torch.uint8).untyped_storage()
    interface = {"shape": (shared.nbytes,), "typestr": "|u1", "data": (shared.address, False), "version": 2}
    # PyTorch keeps this object for as long as the storage lives.
    holder = SimpleNamespace(__cuda_array_interface__=interface, shared=shared)
    return torch.as_tensor(holder, device=f"cuda:{shared.device}").untyped_storage()


def storage_of(shared: SharedStorage) -> torch.UntypedStorage:
    with linking:
        storage = _storages.get(shared.identity)
        if storage is not None and _linked(storage):
            return storage
        if (loan := shared.owner) is not None:
            return loan.storage
        _link(storage := new_storage_on(shared), shared)
        if shared.device < 0 and shared.nbytes > 0:
            _pin_to_segment(storage)
        return storage


def is_named_by_pytorch(storage: Any) -> bool:
    try:
        storage._get_shared_fd()
    except RuntimeError:
        return bool(torch.UntypedStorage.is_shared(storage))
    return False


def is_in_shared_memory(storage: Any) -> bool:
    """Whether a CPU storage can be sent without moving. PyTorch also calls a mapped file shared."""
    if torch.UntypedStorage.is_shared(storage):
        return is_named_by_pytorch(storage) or bool(storage._get_shared_fd() >= 0)
    return SharedStorage.containing(storage.data_ptr()) is not None


def check_movable(storages: list[Any], sent: list[Any]) -> None:
    """Raises Unsupported if a move would cut off another user of the memory. `sent` are the tensors of the message."""
    if borrowed := [storage for storage in storages if not is_sole_owner(storage)]:
        raise Unsupported(_BORROWED.format(borrowed[0].nbytes()))
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        if exported := maybe_exported(storages, sent):
            raise Unsupported(_EXPORTED.format(exported[0].nbytes()))


def link_to_segment(storage: Any, shared: SharedStorage) -> None:
    """For a storage that has just moved there. Use it under `linking`."""
    _link(storage, shared)
    _pin_to_segment(storage)


class Moves:
    """The storages of one message. Use it under `linking`. No private storage moves before `make`."""

    def __init__(self, is_named: bool) -> None:
        self._is_named = is_named
        self._found: dict[int, tuple[SharedStorage, int]] = {}
        self.private: list[Any] = []

    def place_of(self, storage: Any) -> tuple[SharedStorage, int]:
        """Ours, and how many bytes into it PyTorch's starts."""
        if storage._cdata not in self._found:
            self._found[storage._cdata] = (shared, 0) if (shared := _linked(storage)) else self._find(storage)
        return self._found[storage._cdata]

    def _find(self, storage: Any) -> tuple[SharedStorage, int]:
        address, nbytes, device = storage.data_ptr(), storage.nbytes(), storage.device
        if device.type == "cuda":
            return SharedStorage.adopt(address, nbytes, device.index, Loan.of(storage)), 0
        if device.type != "cpu":
            raise Unsupported(f"a tensor on {device} cannot be shared")
        if nbytes == 0:
            return SharedStorage.allocate(0, self._is_named), 0
        if shared := SharedStorage.containing(address):
            return shared, address - shared.address
        if torch.UntypedStorage.is_shared(storage):
            # Other processes may have it already, so it must stay where it is.
            try:
                return _link(storage, SharedStorage.map(storage._get_shared_fd())), 0
            except (RuntimeError, InputError):
                raise Unsupported("a storage is shared by a name or a file of PyTorch's own; send a clone") from None
        if not hasattr(storage, "_swap_data_ptr_"):
            raise Unsupported("moving a storage into shared memory needs PyTorch 2.12 or later")
        self.private.append(storage)
        return SharedStorage.adopt(address, nbytes, -1, storage), 0

    def make(self, sent: list[Any]) -> None:
        """Moves all or none."""
        check_movable(self.private, sent)
        for storage in self.private:
            shared = self._found[storage._cdata][0]
            shared.share(self._is_named)
            storage._swap_data_ptr_(new_storage_on(shared))
            link_to_segment(storage, shared)
