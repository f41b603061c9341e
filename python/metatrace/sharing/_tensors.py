"""PyTorch's tensors and storages as the items of a message, and back."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch._subclasses import FakeTensor as TorchFake
from torch.utils.hooks import warn_if_has_hooks

from .._core import InputError, SharedStorage, Unsupported, check_message
from ._census import SPARSE_PARTS
from ._storages import Moves, linking, storage_of

if TYPE_CHECKING:
    from ._pickling import Packer, Reduced

PLAIN = (torch.Tensor, torch.nn.Parameter)
_DTYPE_NAMES = {
    dtype: str(dtype).removeprefix("torch.") for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)
}
_DTYPES = {name: dtype for dtype, name in _DTYPE_NAMES.items()}
_DETACH = "a tensor that requires grad and is no leaf cannot be sent, since its history cannot; detach it first"


def marks_of(tensor: torch.Tensor) -> tuple[bool, bool, bool, bool]:
    return tensor.requires_grad, type(tensor) is torch.nn.Parameter, tensor.is_conj(), tensor.is_neg()


def _fields(tensor: torch.Tensor) -> Callable[[Moves], tuple[Any, ...]]:
    """The result holds no tensor, whose reference could be taken for an export's."""
    storage, itemsize, offset = tensor.untyped_storage(), tensor.itemsize, tensor.storage_offset()
    layout = _DTYPE_NAMES[tensor.dtype], tensor.shape, tensor.stride()
    marks = *marks_of(tensor), tensor.is_leaf

    def placed(moves: Moves) -> tuple[Any, ...]:
        shared, start = moves.place_of(storage)
        if start % itemsize:
            raise Unsupported("a tensor on a part of a shared array is not aligned there; send a clone")
        return shared, *layout, offset + start // itemsize, *marks

    return placed


def settle(packer: Packer) -> None:
    """Makes the items that wait for their storages, and moves the private ones unless any part is refused."""
    with linking, torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        moves = Moves(packer.is_named)
        for position, make in packer.waiting.items():
            packer.items[position] = make(moves)
        if moves.private:
            check_message(packer.items)
            moves.make(packer.tensors)


def _finish(tensor: torch.Tensor, requires_grad: bool, is_parameter: bool, is_conj: bool, is_neg: bool) -> torch.Tensor:
    if is_conj or is_neg:
        torch._C._set_conj(tensor, is_conj)
        torch._C._set_neg(tensor, is_neg)
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_() if requires_grad else tensor


def view(storage: torch.UntypedStorage, dtype: torch.dtype, sizes: Any, strides: Any, offset: int, *marks: bool) -> Any:
    return _finish(torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, sizes, strides), *marks)


def _tensor(fields: tuple[Any, ...]) -> torch.Tensor:
    shared, dtype, *rest, _ = fields
    return view(storage_of(shared), _DTYPES[dtype], *rest)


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
    dtype, whole = _DTYPE_NAMES[value.dtype] if is_typed else None, SharedStorage.containing(storage.data_ptr())
    if whole and 0 < storage.nbytes() < whole.nbytes:
        start = storage.data_ptr() - whole.address
        return _part, (_Added(packer.add(("storage", whole, None))), start, start + storage.nbytes(), dtype)
    return packer.add_later(lambda moves: ("storage", moves.place_of(storage)[0], dtype))


def _part(whole: torch.UntypedStorage, start: int, end: int, dtype: str | None) -> Any:
    return _typed(whole[start:end], dtype)


def _typed(storage: Any, dtype: str | None) -> Any:
    return torch.TypedStorage(wrap_storage=storage, dtype=_DTYPES[dtype], _internal=True) if dtype else storage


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
    packer.tensors.append(tensor)
    if type(tensor) not in PLAIN or tensor.is_quantized or tensor.is_nested:
        # PyTorch takes it apart into tensors and storages, which come here in turn.
        return tensor.__reduce_ex__(2)
    warn_if_has_hooks(tensor)
    if tensor._post_accumulate_grad_hooks and not packer.is_bare:
        warnings.warn("a tensor's post-accumulate-grad hooks are not sent", stacklevel=1)
    reduced = _reduce_plain(packer, tensor)
    if packer.is_bare or not vars(tensor):
        return reduced
    return *reduced, vars(tensor), None, None, _set_attributes


def _set_attributes(tensor: torch.Tensor, attributes: dict[str, Any]) -> None:
    vars(tensor).update(attributes)


def _reduce_plain(packer: Packer, tensor: Any) -> Reduced:
    marks = marks_of(tensor)
    if tensor.layout is not torch.strided:
        parts = [_fields(getattr(tensor.detach(), name)()) for name in SPARSE_PARTS[tensor.layout]]
        head = str(tensor.layout).removeprefix("torch."), tensor.shape, tensor.is_sparse and tensor.is_coalesced()
        whole = packer.add_later(lambda moves: ("composite", *head, [part(moves) for part in parts]))
        return _finish, (_Added(whole), *marks)
    if tensor.is_meta:
        storage = tensor.untyped_storage()
        token = packer.kept.setdefault(storage._cdata, _MetaStorage(storage))
        return view, (token, tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), *marks)
    fields = _fields(tensor)
    return packer.add_later(lambda moves: ("tensor", fields(moves)))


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
        return _typed(storage_of(fields[0]), fields[1])
    layout, sizes, is_coalesced, parts = fields
    tensors = list(map(_tensor, parts))
    options = {"device": tensors[0].device, "check_invariants": False}
    if layout == "sparse_coo":
        return torch.sparse_coo_tensor(*tensors, sizes, is_coalesced=is_coalesced, **options)
    return torch.sparse_compressed_tensor(*tensors, sizes, layout=getattr(torch, layout), **options)
