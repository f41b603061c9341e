"""Sparse gradients: some rows of a table, by their indices.

PyTorch's C++ takes one for a strided tensor, since it would reach into a sparse one. Python sees it as sparse.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._core import Unsupported
from . import private
from .locations import source_line

aten = torch.ops.aten


class SparseRows(Tensor):
    _rows: Tensor
    _entries: Tensor
    _is_coalesced: bool

    __torch_function__ = private.no_function_override
    is_sparse = True
    layout = torch.sparse_coo

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = str(op).split(".")[1]
        with private.functions_off():
            if name in ("add", "add_", "sub", "sub_") and isinstance(args[1], Tensor):
                alpha = (kwargs or {}).get("alpha", 1)
                return _add(args[0], args[1], alpha if name.startswith("add") else -alpha, name.endswith("_"))
            is_uniform = not any(isinstance(arg, Tensor) and arg.dim() for arg in args[1:])
            if name.rstrip("_") not in ("detach", "clone", "mul", "div", "neg", "pow", "zero") or not is_uniform:
                raise Unsupported(f"{source_line()}: a trace cannot follow {op} on a sparse tensor")
            self = args[0]
            entries = op(self._entries, *args[1:], **(kwargs or {}))
            rows = self._rows.clone() if name == "clone" else self._rows
            return self if name.endswith("_") else sparse_rows(rows, entries, self.shape, self._is_coalesced)

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["_rows", "_entries"], None

    def _indices(self) -> Tensor:
        return self._rows.unsqueeze(0)

    def _values(self) -> Tensor:
        return self._entries

    indices, values = _indices, _values

    def _nnz(self) -> Any:
        return self._rows.size(0)

    def is_coalesced(self) -> bool:
        return self._is_coalesced

    def sparse_dim(self) -> int:
        return 1

    def dense_dim(self) -> int:
        return len(self.shape) - 1

    def coalesce(self) -> SparseRows:
        """As in eager, the result has room for every entry."""
        if self._is_coalesced:
            return self
        rows, places = torch.unique(self._rows, return_inverse=True)
        entries = torch.zeros_like(self._entries).index_add_(0, places, self._entries)
        return sparse_rows(rows, entries[: rows.size(0)], self.shape, is_coalesced=True)

    def to_dense(self, dtype: Any = None, *, masked_grad: Any = None) -> Tensor:
        return self._entries.new_zeros(self.shape).index_add_(0, self._rows, self._entries)

    def new(self, indices: Tensor, values: Tensor, size: Sequence[Any]) -> SparseRows:
        return from_coordinates(indices, values, size)

    def __repr__(self) -> str:
        return f"traced(sparse {list(self.shape)}, rows={self._rows}, values={self._entries})"


def sparse_rows(rows: Tensor, entries: Tensor, sizes: Sequence[Any], is_coalesced: bool = False) -> SparseRows:
    with private.functions_off():
        result: SparseRows = private.make_dense_wrapper(SparseRows, sizes, entries.dtype, entries.device)
    result._rows, result._entries, result._is_coalesced = rows, entries, is_coalesced
    return result


def from_coordinates(indices: Any, values: Any, size: Sequence[Any] | None = None, **_: Any) -> SparseRows:
    if size is None or not (isinstance(indices, Tensor) and isinstance(values, Tensor)) or indices.size(0) != 1:
        raise Unsupported(f"{source_line()}: of sparse tensors, a trace follows only rows of a table with a given size")
    return sparse_rows(indices[0], values, size)


def masked(dense: Tensor, mask: SparseRows) -> SparseRows:
    return sparse_rows(mask._rows.clone(), dense.index_select(0, mask._rows), dense.shape, mask._is_coalesced)


def _scaled(tensor: Tensor, alpha: Any) -> Tensor:
    return tensor if type(alpha) is int and alpha == 1 else tensor * alpha


def _add(self: Any, other: Any, alpha: Any, is_in_place: bool) -> Any:
    if type(self) is not SparseRows:
        add: Callable[..., Tensor] = self.index_add_ if is_in_place else self.index_add
        return add(0, other._rows, other._entries, alpha=alpha)
    if type(other) is not SparseRows:
        if is_in_place:
            raise Unsupported(f"{source_line()}: a trace cannot add a dense gradient to a sparse one")
        return _add(_scaled(other, alpha), self, 1, False)
    scaled = _scaled(other._entries, alpha)
    rows, entries = torch.cat([self._rows, other._rows]), torch.cat([self._entries, scaled])
    if not is_in_place:
        return sparse_rows(rows, entries, self.shape)
    self._rows, self._entries, self._is_coalesced = rows, entries, False
    return self


def embedding_gradient(gradient: Tensor, indices: Tensor, count: Any, padding: Any, scales: bool) -> SparseRows:
    """`embedding_sparse_backward`."""
    rows, entries = indices.reshape(-1), gradient.reshape(-1, gradient.size(-1))
    if padding != -1:
        kept = rows != padding
        rows, entries = rows[kept], entries[kept]
    return sparse_rows(rows, entries.contiguous(), (count, gradient.size(-1)))


def bags_at(offsets: Tensor, count: Any) -> Tensor:
    """The bag of each of `count` indices."""
    starts = offsets.new_zeros(count + 1).index_add_(0, offsets, torch.ones_like(offsets))
    return starts.cumsum(0, dtype=offsets.dtype).sub_(1)[:count]


def bag_gradient(
    gradient: Tensor,
    indices: Tensor,
    bags: Tensor,
    bag_sizes: Tensor,
    count: Any,
    mode: int,
    weights: Any,
    padding: Any,
) -> SparseRows:
    """That of `embedding_bag`, where `bags` has the bag of each index, and mode 1 is the mean."""
    entries = gradient.index_select(0, bags)
    if mode == 1:
        entries = entries.div_(bag_sizes.to(entries.dtype).index_select(0, bags).unsqueeze(1))
    if weights is not None:
        entries = entries.mul_(weights.unsqueeze(1))
    return embedding_gradient(entries, indices, count, padding, False)
