"""PyTorch's tensors and storages, to and from the library's. This uses private methods of `UntypedStorage`."""

from __future__ import annotations

import os
import threading
import weakref
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch._subclasses import FakeTensor as TorchFake
from torch.utils.hooks import warn_if_has_hooks

from .._core import InputError, SharedStorage, Unsupported

if TYPE_CHECKING:
    from ._pickling import Packer, Reduced

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_DTYPE_NAMES = {
    dtype: str(dtype).removeprefix("torch.") for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)
}
_DTYPES = {name: dtype for dtype, name in _DTYPE_NAMES.items()}
_COMPRESSED = {
    torch.sparse_csr: ("crow_indices", "col_indices"),
    torch.sparse_bsr: ("crow_indices", "col_indices"),
    torch.sparse_csc: ("ccol_indices", "row_indices"),
    torch.sparse_bsc: ("ccol_indices", "row_indices"),
}
_DETACH = "a tensor that requires grad and is no leaf cannot be sent, since its history cannot; detach it first"


class _Link(NamedTuple):
    """What PyTorch's storage holds of ours. It is stale if something has moved the storage since."""

    address: int
    shared: SharedStorage
    # The private memory that it had, if something outside PyTorch may still point there.
    earlier: Any = None


# PyTorch's storages by the identity of ours.
_storages: weakref.WeakValueDictionary[int, torch.UntypedStorage] = weakref.WeakValueDictionary()
# Held from looking for a storage's link to making it, so that two threads do not each make one.
_linking = threading.RLock()
os.register_at_fork(before=_linking.acquire, after_in_parent=_linking.release, after_in_child=_linking.release)


def _yes() -> bool:
    return True


def _link(storage: Any, shared: SharedStorage, earlier: Any = None) -> SharedStorage:
    storage._metatrace = _Link(storage.data_ptr(), shared, earlier)
    # Otherwise PyTorch takes it for private, and `share_memory_` moves it away from the other processes.
    storage.is_shared, storage.share_memory_ = _yes, weakref.ref(storage)
    _storages[shared.identity] = storage
    return shared


def _linked(storage: Any) -> SharedStorage | None:
    link: _Link | None = getattr(storage, "_metatrace", None)
    return link.shared if link and link.address == storage.data_ptr() else None


def _on(shared: SharedStorage) -> torch.UntypedStorage:
    if shared.nbytes == 0:
        return torch.UntypedStorage(0, device="cpu" if shared.device < 0 else f"cuda:{shared.device}")
    if shared.device < 0:
        return torch.frombuffer(shared, dtype=torch.uint8).untyped_storage()
    interface = {"shape": (shared.nbytes,), "typestr": "|u1", "data": (shared.address, False), "version": 2}
    # PyTorch keeps this object for as long as the storage lives.
    holder = SimpleNamespace(__cuda_array_interface__=interface, shared=shared)
    return torch.as_tensor(holder, device=f"cuda:{shared.device}").untyped_storage()


def _shared(storage: Any, is_named: bool) -> tuple[SharedStorage, int]:
    """Moves it if it is private. The number says how many bytes into ours it starts."""
    with _linking:
        shared = _linked(storage)
        return (shared, 0) if shared else _share(storage, is_named)


def _share(storage: Any, is_named: bool) -> tuple[SharedStorage, int]:
    address, nbytes, device = storage.data_ptr(), storage.nbytes(), storage.device
    if device.type == "cuda":
        return SharedStorage.on_device(address, nbytes, device.index, storage), 0
    if device.type != "cpu":
        raise Unsupported(f"a tensor on {device} cannot be shared")
    if nbytes == 0:
        return SharedStorage.allocate(0, is_named), 0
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
    shared = SharedStorage.copy_of(address, nbytes, 0, is_named)
    is_pointed_at, other = not storage.resizable(), _on(shared)
    storage._swap_data_ptr_(other)
    return _link(storage, shared, other if is_pointed_at else None), 0


def _storage_of(shared: SharedStorage) -> torch.UntypedStorage:
    with _linking:
        storage = _storages.get(shared.identity)
        if storage is not None and _linked(storage):
            return storage
        if (storage := shared.owner) is None:
            _link(storage := _on(shared), shared)
        return storage


def _fields(tensor: torch.Tensor, is_named: bool) -> tuple[Any, ...]:
    shared, start = _shared(tensor.untyped_storage(), is_named)
    if start % tensor.itemsize:
        raise Unsupported("a tensor on a part of a shared array is not aligned there; send a clone")
    layout = (
        _DTYPE_NAMES[tensor.dtype],
        tensor.shape,
        tensor.stride(),
        tensor.storage_offset() + start // tensor.itemsize,
    )
    marks = tensor.requires_grad, type(tensor) is torch.nn.Parameter, tensor.is_conj(), tensor.is_neg(), tensor.is_leaf
    return shared, *layout, *marks


def _finish(tensor: torch.Tensor, requires_grad: bool, is_parameter: bool, is_conj: bool, is_neg: bool) -> torch.Tensor:
    if is_conj or is_neg:
        torch._C._set_conj(tensor, is_conj)
        torch._C._set_neg(tensor, is_neg)
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_() if requires_grad else tensor


def _view(
    storage: torch.UntypedStorage, dtype: torch.dtype, sizes: Any, strides: Any, offset: int, *marks: bool
) -> Any:
    return _finish(torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, sizes, strides), *marks)


def _tensor(fields: tuple[Any, ...]) -> torch.Tensor:
    shared, dtype, *rest, _ = fields
    return _view(_storage_of(shared), _DTYPES[dtype], *rest)


class _MetaStorage:
    """Pickled once for each storage of the meta device, which so keeps its aliases."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.storage = storage

    def __reduce__(self) -> Reduced:
        return _new_meta_storage, (self.storage.nbytes(),)


def _new_meta_storage(nbytes: int) -> torch.UntypedStorage:
    return torch.UntypedStorage(nbytes, device="meta")


def _reduce_storage(packer: Packer, value: Any) -> Reduced:
    is_typed = isinstance(value, torch.TypedStorage)
    storage = value._untyped_storage if is_typed else value
    if storage.device.type != "cpu":
        raise InputError(f"a storage on {storage.device} cannot be sent alone; send a tensor on it")
    shared, start = _shared(storage, packer.is_named)
    if start or shared.nbytes != storage.nbytes():
        raise Unsupported("a storage on a part of a shared array cannot be sent alone; send a tensor on it")
    return packer.add(("storage", shared, _DTYPE_NAMES[value.dtype] if is_typed else None))


def reduce(packer: Packer, tensor: Any) -> Reduced:
    if not isinstance(tensor, torch.Tensor):
        return _reduce_storage(packer, tensor)
    if isinstance(tensor, TorchFake):
        if not (fake := packer.converter(tensor)):
            raise Unsupported(f"a fake tensor cannot be sent: {fake.reason}")
        return packer.add(fake)
    if tensor.requires_grad and not tensor.is_leaf:
        raise InputError(_DETACH)
    if tensor.is_mkldnn:
        raise Unsupported("an MKL-DNN tensor has no storage to share; send what `to_dense()` gives")
    if type(tensor) not in _PLAIN or tensor.is_quantized or tensor.is_nested:
        # PyTorch takes it apart into tensors and storages, which come here in turn.
        return tensor.__reduce_ex__(2)
    warn_if_has_hooks(tensor)
    marks = tensor.requires_grad, type(tensor) is torch.nn.Parameter, tensor.is_conj(), tensor.is_neg()
    if tensor.layout is not torch.strided:
        plain, is_coo = tensor.detach(), tensor.is_sparse
        names = ("_indices", "_values") if is_coo else (*_COMPRESSED[tensor.layout], "values")
        parts = [_fields(getattr(plain, name)(), packer.is_named) for name in names]
        layout = str(tensor.layout).removeprefix("torch.")
        whole = _Added(packer.add(("composite", layout, tensor.shape, is_coo and tensor.is_coalesced(), parts)))
        return _finish, (whole, *marks)
    if tensor.is_meta:
        storage = tensor.untyped_storage()
        token = packer.kept.setdefault(storage._cdata, _MetaStorage(storage))
        return _view, (token, tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), *marks)
    return packer.add(("tensor", _fields(tensor, packer.is_named)))


class _Added:
    """An item as an argument of a call in the pickle."""

    def __init__(self, reduced: Reduced) -> None:
        self.reduced = reduced

    def __reduce__(self) -> Reduced:
        return self.reduced


def rebuild(kind: str, *fields: Any) -> Any:
    """What was real arrives real, also inside a `FakeTensorMode`."""
    with torch._C._DisableTorchDispatch():
        return _rebuilt(kind, *fields)


def _rebuilt(kind: str, *fields: Any) -> Any:
    if kind == "tensor":
        return _tensor(*fields)
    if kind == "storage":
        storage, dtype = _storage_of(fields[0]), fields[1]
        return torch.TypedStorage(wrap_storage=storage, dtype=_DTYPES[dtype], _internal=True) if dtype else storage
    layout, sizes, is_coalesced, parts = fields
    tensors = list(map(_tensor, parts))
    options = {"device": tensors[0].device, "check_invariants": False}
    if layout == "sparse_coo":
        return torch.sparse_coo_tensor(*tensors, sizes, is_coalesced=is_coalesced, **options)
    return torch.sparse_compressed_tensor(*tensors, sizes, layout=getattr(torch, layout), **options)
