"""What autograd keeps for the backward pass while `make_fx` runs a graph, and for how long."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch._C import _functorch
from torch._subclasses.fake_tensor import is_fake
from torch.fx import Graph, Node
from torch.fx.experimental import proxy_tensor
from torch.utils._pytree import tree_leaves

from .._trace.private import inner_tensors, is_transformed
from .sizes import is_strided

# By their addresses.
Storages = dict[int, torch.UntypedStorage]


@dataclass
class Packed:
    """Only autograd holds one. Its tensor is detached, since a saved result would else keep its own node alive."""

    tensor: torch.Tensor


class Saves:
    def __init__(self) -> None:
        self._tracer: Any = None
        # All that were saved. Holding them keeps their addresses apart.
        self._storages: Storages = {}
        self._watches: list[Any] = []
        self._kept: set[int] = set()
        # For each storage, the last node at the time when autograd let go of it.
        self._ends: dict[int, Node] = {}

    @contextmanager
    def noting(self) -> Iterator[None]:
        """For the whole run, inside `make_fx`. The outputs must be alive at its end."""
        self._tracer = proxy_tensor.get_proxy_mode().tracer
        try:
            with torch.autograd.graph.saved_tensors_hooks(self.pack, lambda packed: packed.tensor):
                yield
        finally:
            for watch in self._watches:
                if alive := watch.detach():
                    self._kept.update(*alive[2])

    def ignoring(self) -> Any:
        return torch.autograd.graph.saved_tensors_hooks(self.detached, lambda tensor: tensor)

    def pack(self, tensor: torch.Tensor) -> Packed:
        packed = Packed(self.detached(tensor))
        if is_fake(tensor):
            self._storages |= (own := storages_in(tensor))
            self._watches.append(weakref.finalize(packed, self._let_go, own))
        return packed

    def detached(self, tensor: torch.Tensor) -> torch.Tensor:
        """It adds no node, and stands for the same one. A transform's tensor stays attached to the levels outside."""
        if _functorch.is_gradtrackingtensor(tensor):
            return _functorch._wrap_for_grad(_functorch.get_unwrapped(tensor), _functorch.maybe_get_level(tensor))
        with proxy_tensor.disable_proxy_modes_tracing():
            result = tensor.detach()
        for part, original in zip(plain_parts(result), plain_parts(tensor), strict=True):
            if slot := proxy_tensor.get_proxy_slot(original, self._tracer, None):
                proxy_tensor.set_proxy_slot(part, self._tracer, slot)
        return result

    def _let_go(self, storages: Storages) -> None:
        self._ends.update(dict.fromkeys(storages, next(reversed(self._tracer.graph.nodes))))

    def are_results_of(self, graph: Graph, *, only_kept: bool) -> bool:
        """False if autograd saved something from inside an operator."""
        saved = self._kept if only_kept else self._storages.keys()
        return saved <= storages_in([node.meta.get("val") for node in graph.nodes]).keys()

    def mark(self, graph: Graph) -> set[Node]:
        """The nodes whose results autograd still has. One that it let go of gets a `detach` there, as its last use."""
        kept: set[Node] = set()
        holders: dict[int, Node] = {}
        for node in graph.nodes:
            if own := storages_in(value := node.meta.get("val")).keys():
                if own <= self._kept:
                    kept.add(node)
                elif isinstance(value, torch.Tensor):
                    holders.update(dict.fromkeys(own - holders.keys(), node))
        for storage, end in self._ends.items():
            if storage in holders and (holder := holders[storage]).op == "call_function":
                while end._erased:
                    end = end.prev
                with graph.inserting_after(end):
                    use = graph.create_node("call_function", torch.ops.aten.detach.default, (holder,), name="released")
                use.meta.update(holder.meta, val=holder.meta["val"].detach())
        return kept


def plain_parts(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Those inside the wrappers of transforms and subclasses."""
    is_wrapped = is_transformed(tensor)
    parts = [_functorch.get_unwrapped(tensor)] if is_wrapped else inner_tensors(tensor).values()
    yield from (leaf for part in parts for leaf in plain_parts(part)) if parts else (tensor,)


def storages_in(tree: Any) -> Storages:
    parts = (part for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor) for part in plain_parts(leaf))
    return {part.untyped_storage()._cdata: part.untyped_storage() for part in parts if is_strided(part)}
