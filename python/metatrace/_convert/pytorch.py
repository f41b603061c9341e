"""Descriptions of PyTorch's tensors. Every private interface of PyTorch that the converter uses is in this module.

A tensor's own fields are read, since its DLPack export loses the offset, the neg flag and the storage's identity.
"""

from __future__ import annotations

import warnings
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes, is_traceable_wrapper_subclass

from .._core import Description, TensorKind, Unsupported, describe_tensor

_PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter)
# Gradients can form a ring.
_DEEPEST_LINK = 16


class WrapperContext(NamedTuple):
    """What a wrapper subclass's `__tensor_flatten__` gave, besides its inner tensors."""

    cls: type
    metadata: Any
    attributes: dict[str, Any]


def describe(tensor: torch.Tensor, depth: int = 0) -> Description:
    """Raises Unsupported for what cannot be described."""
    if depth > _DEEPEST_LINK:
        raise Unsupported(f"its gradients, bases and inner tensors are nested more than {_DEEPEST_LINK} deep")
    cls = type(tensor)
    if cls not in _PLAIN_CLASSES and torch.nn.parameter.is_lazy(tensor):
        raise Unsupported("it is not initialized yet")
    # Asking brings a view's history up to date, which can change `requires_grad`, so it comes first.
    is_leaf, layout = _is_leaf(tensor), tensor.layout
    is_buffer = getattr(tensor, "_is_buffer", False)
    kind = _kind(
        tensor.dtype,
        tensor.device,
        layout,
        tensor.requires_grad,
        tensor.is_conj(),
        tensor.is_neg(),
        is_leaf,
        tensor.is_inference(),
        issubclass(cls, torch.nn.Parameter) or getattr(tensor, "_is_param", False),
        is_buffer,
        is_buffer and getattr(tensor, "persistent", True),
    )

    if layout is torch.strided and tensor.is_nested:
        raise Unsupported("it is a strided nested tensor")
    if layout is not torch.strided and layout is not torch.jagged:
        real = _describe_without_storage(tensor, kind)
    elif cls in _PLAIN_CLASSES and not tensor._has_symbolic_sizes_strides:
        storage = _storage(tensor)
        real = describe_tensor(
            tensor, kind, tensor.shape, tensor.stride(), tensor.storage_offset(), storage, storage.nbytes()
        )
    else:
        real = _describe_subclass(tensor, kind, depth)

    if (base := tensor._base) is not None:
        real.set_base(describe(base, depth + 1), torch._C._autograd._get_creation_meta(tensor).value)
    if (grad := tensor.grad if is_leaf else _grad_of_non_leaf(tensor)) is not None:
        real.set_grad(describe(grad, depth + 1))
    return real


@cache
def _kind(dtype: torch.dtype, device: torch.device, layout: torch.layout, *flags: bool) -> TensorKind:
    return TensorKind(_name(dtype), str(device), _name(layout), *flags)


def _name(constant: torch.dtype | torch.layout) -> str:
    return str(constant).removeprefix("torch.")


def _is_leaf(tensor: torch.Tensor) -> bool:
    """Autograd fails to rebase some views whose base was written to: some every time, and some only the first time."""
    for _ in range(2):
        try:
            return bool(tensor.is_leaf)
        except RuntimeError:
            continue
    return False


def _grad_of_non_leaf(tensor: torch.Tensor) -> torch.Tensor | None:
    """One can be assigned or retained, and PyTorch has no way to ask that does not warn where there is none."""
    with warnings.catch_warnings(action="ignore"):
        return tensor.grad


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage:
    try:
        return tensor.untyped_storage()
    except NotImplementedError as error:
        if not torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            raise Unsupported("it hides its storage") from error
        return _storage(torch._C._functorch.get_unwrapped(tensor))


def _describe_without_storage(tensor: torch.Tensor, kind: TensorKind) -> Description:
    real = describe_tensor(tensor, kind, _examples(tensor.shape), (), 0, None, 0)
    if tensor.is_mkldnn:
        return real
    # These questions are operators, though they compute nothing, and the caller's modes should not see them.
    with _disable_current_modes(), torch.no_grad():
        if tensor.is_sparse:
            real.set_sparse(tensor.sparse_dim(), tensor.dense_dim(), tensor.is_coalesced(), (0, 0), "int64")
        else:
            by_rows = tensor.layout in (torch.sparse_csr, torch.sparse_bsr)
            indices = tensor.crow_indices() if by_rows else tensor.ccol_indices()
            has_blocks = tensor.layout in (torch.sparse_bsr, torch.sparse_bsc)
            block_size = _examples(tensor.values().shape[indices.dim() :][:2]) if has_blocks else (0, 0)
            real.set_sparse(tensor.sparse_dim(), tensor.dense_dim(), False, block_size, _name(indices.dtype))
    return real


def _describe_subclass(tensor: torch.Tensor, kind: TensorKind, depth: int) -> Description:
    """Its sizes may be PyTorch's symbols, and its data may be in inner tensors."""
    storage = _storage(tensor)
    sizes, strides = _examples(tensor.shape), _examples(tensor.stride())
    offset, nbytes = _examples((tensor.storage_offset(), storage.nbytes()))
    real = describe_tensor(tensor, kind, sizes, strides, offset, storage, nbytes)
    if tensor.layout is torch.jagged:
        real.set_ragged(tensor._ragged_idx, _hint(tensor.shape[tensor._ragged_idx]).node.nested_int())
    if is_traceable_wrapper_subclass(tensor):
        names, metadata = tensor.__tensor_flatten__()
        attributes = {}
        for name in names:
            if isinstance(part := getattr(tensor, name), torch.Tensor):
                real.add_inner(name, describe(part, depth + 1))
            else:
                attributes[name] = part
        real.set_context(WrapperContext(type(tensor), metadata, attributes))
    return real


def _hint(size: int | torch.SymInt) -> Any:
    """The example of one of PyTorch's formulas, read without a guard: an int, or a jagged tensor's nested int."""
    return size if isinstance(size, int) else getattr(size.node, "hint", size)


def _examples(sizes: tuple[int | torch.SymInt, ...]) -> tuple[int, ...]:
    """A ragged size counts as 1."""
    examples = []
    for hint in map(_hint, sizes):
        if isinstance(hint, int):
            examples.append(hint)
        elif hint is not None and hint.node.is_nested_int():
            examples.append(hint.node.nested_int_coeff())
        else:
            raise Unsupported("one of its sizes has no example value")
    return tuple(examples)
