"""Counts the references to storages and tensors that have a known holder: a view, a gradient, an autograd node."""

from __future__ import annotations

import gc
import sys
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch

from ._autograd import gradients_of, is_same, saved_by, tensors_in
from ._heap import every_object, instances

SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_bsr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
    torch.sparse_bsc: ("ccol_indices", "row_indices", "values"),
}

# How long a search waits for another thread's backward pass.
_PATIENCE_SECONDS = 5

# Those that the last search of the heap found. With them, a state dict that is sent tensor by tensor needs one search.
_modules: list[weakref.ref[torch.nn.Module]] = []


def _held_by(tensor: Any) -> Iterator[Any]:
    """The tensors that it refers to in C++, once for each reference, apart from its gradient."""
    if tensor._base is not None:
        yield tensor._base
    if tensor.is_quantized and tensor.qscheme() in (torch.per_channel_affine, torch.per_channel_affine_float_qparams):
        yield from (tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points())
    elif tensor.is_nested and type(tensor) in (torch.Tensor, torch.nn.Parameter):
        yield from (tensor._nested_tensor_size(), tensor._nested_tensor_strides())
        yield tensor._nested_tensor_storage_offsets()
    elif tensor.is_nested and tensor._base is not None and not tensor._base.is_nested:
        # A jagged view keeps what it needs to make itself again, and to undo itself.
        parts = vars(tensor)
        yield from (part for part in 2 * [parts.get("_offsets"), parts.get("_lengths")] if part is not None)


def _inputs_kept_by(view: Any) -> int:
    """A view that strides cannot describe keeps the input of each such step, from which to undo it."""
    base = view._base
    if view.is_neg() and base.is_complex() and not view.is_complex():
        return 2  # `x.conj().imag` takes more steps, of which this many have inputs that Python may have.
    is_retyped = (view.dtype, view.is_conj(), view.is_neg()) != (base.dtype, base.is_conj(), base.is_neg())
    return int(is_retyped or view.is_nested or base.is_nested)


@dataclass
class _Parts:
    """References to tensors on one storage whose holders are known, but not which of the tensors each refers to."""

    coo: int = 0
    compressed: int = 0
    view_inputs: int = 0
    # Those that Python never sees, between `x.conj()` and its `imag`.
    inner_views: int = 0


class Census:
    """The tensors found so far, and the references that they explain. Keys are the addresses of C++ objects."""

    def __init__(self, sent: list[Any]) -> None:
        self._tensors: dict[int, Any] = {}
        self._on_storage: defaultdict[int, list[int]] = defaultdict(list)
        self._holds: Counter[int] = Counter()
        self._parts: defaultdict[int, _Parts] = defaultdict(_Parts)
        self._accumulators: dict[int, Any] = {}
        # The tensors that may have a gradient: those not read yet, the others, and what each of the others had.
        self._unread: list[Any] = []
        self._read: list[Any] = []
        self._gradients: list[Any] = []
        self._saved: dict[Any, list[Any]] = {}
        self._is_complete = False
        self.add(sent)

    def add(self, tensors: Iterable[Any]) -> None:
        waiting = list(tensors)
        while waiting:
            tensor = waiting.pop()
            if tensor._cdata in self._tensors:
                continue
            self._tensors[tensor._cdata] = tensor
            # The heap has tensors of any kind. One that cannot be read explains nothing, which is on the safe side.
            with suppress(RuntimeError):
                waiting += self._count(tensor)
                if tensor.is_leaf or tensor.retains_grad:
                    self._unread.append(tensor)
        self._add_gradients()

    def _add_gradients(self, deadline: float = 0) -> None:
        if gradients := gradients_of(self._unread, deadline):
            self._read += self._unread
            self._gradients += gradients
            self._unread = []
            self._add_held([gradient for gradient in gradients if gradient is not None])

    def _count(self, tensor: Any) -> Iterator[Any]:
        """Gives the tensors that it holds."""
        if torch._C._has_storage(tensor):
            self._on_storage[torch._C._storage_id(tensor)].append(tensor._cdata)
        elif tensor.is_cpu:
            for name in SPARSE_PARTS.get(tensor.layout, ()):
                parts = self._parts[torch._C._storage_id(getattr(tensor.detach(), name)())]
                parts.coo += tensor.is_sparse
                parts.compressed += not tensor.is_sparse
        if tensor._base is not None and torch._C._has_storage(tensor._base) and (kept := _inputs_kept_by(tensor)):
            parts = self._parts[torch._C._storage_id(tensor._base)]
            parts.view_inputs += kept
            parts.inner_views += 2 * (kept - 1)
        for held in _held_by(tensor):
            self._holds[held._cdata] += 1
            yield held

    def _add_held(self, tensors: list[Any]) -> None:
        self._holds.update(tensor._cdata for tensor in tensors)
        self.add(tensors)

    def add_modules(self) -> None:
        for module in (module for reference in _modules if (module := reference()) is not None):
            for table in vars(module).get("_parameters"), vars(module).get("_buffers"):
                if isinstance(table, dict):
                    self.add(instances(list(table.values()), torch.Tensor))

    def add_young(self) -> None:
        self.add(instances(gc.get_objects(0) + gc.get_objects(1), torch.Tensor))

    def add_heap(self) -> None:
        objects = every_object()
        _modules[:] = map(weakref.ref, instances(objects, torch.nn.Module))
        self.add(instances(objects, torch.Tensor))
        if frame_class := getattr(sys.modules.get("torch.utils.checkpoint"), "_CheckpointFrame", None):
            for frame in instances(objects, frame_class):
                self._add_held(tensors_in(getattr(frame, "saved_args", None) or ()))

    def add_autograd(self) -> None:
        """Follows `add_heap`."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        self._add_gradients(deadline)
        self.add_saved(deadline)
        for wrapper in instances([reference() for reference in _modules], torch.nn.parallel.DistributedDataParallel):
            self._add_reducer(
                [tensor for tensor in vars(wrapper).get("_module_parameters", ()) if tensor.requires_grad]
            )
        self._is_complete = True

    def _add_reducer(self, parameters: list[Any]) -> None:
        """DDP's reducer holds each parameter equally often: twice, or until it has rebuilt its buckets three times."""
        self.add(parameters)
        fewest = min((self._unexplained(tensor._cdata) for tensor in parameters), default=0)
        self._add_held(min(fewest, 3) * parameters)

    def add_saved(self, deadline: float) -> None:
        waiting = []
        for tensor in self._tensors.values():
            with suppress(RuntimeError):  # Some views raise once their base has changed.
                waiting.append(tensor.grad_fn)
        while waiting:
            if (node := waiting.pop()) is not None and node not in self._saved:
                self._saved[node] = saved_by(node, deadline)
                self._add_held(self._saved[node])
                with suppress(RuntimeError):
                    waiting += [following for following, _ in node.next_functions]

    def still_holds(self, storage: Any) -> bool:
        """Whether autograd still has the references to its tensors that were found, which another thread may end."""
        ids = set(map(id, self.tensors_on(storage)))
        held = [id(gradient) in ids for gradient in self._gradients]
        return is_same([*compress(self._gradients, held)], gradients_of([*compress(self._read, held)])) and all(
            is_same(saved, saved_by(node)) for node, saved in self._saved.items() if not ids.isdisjoint(map(id, saved))
        )

    def results(self) -> list[Any]:
        """The tensors from which autograd's graphs can be reached."""
        return [tensor for tensor in self._tensors.values() if tensor.requires_grad]

    def _unexplained(self, key: int) -> int:
        tensor = self._tensors[key]
        # One reference is the Python object's.
        if tensor._use_count() > 1 + self._holds[key] and tensor.is_leaf and tensor.requires_grad:
            self._hold_accumulator(key)
        return max(0, int(tensor._use_count()) - 1 - self._holds[key])

    def _hold_accumulator(self, key: int) -> None:
        """Autograd makes it if there is none, so from here on exactly one refers to the leaf."""
        if key not in self._accumulators:
            with suppress(RuntimeError, AssertionError), torch.inference_mode(False):
                self._accumulators[key] = torch.autograd.graph.get_gradient_edge(self._tensors[key]).node
                self._holds[key] += 1

    def explains(self, storage: Any) -> bool:
        key = storage._cdata
        extra = sum(map(self._unexplained, self._on_storage[key]))
        hidden = torch._C._storage_Use_Count(key) - 1 - len(self._on_storage[key])
        parts = self._parts[key]
        # Each of the inner views holds the base, and two inputs.
        extra -= parts.view_inputs + 3 * min(hidden, parts.inner_views)
        # The input of a view may be one that Python never saw, as that of `x.mH` is. It then holds the base instead.
        if self._is_complete and (hidden == parts.view_inputs or hidden <= parts.inner_views):
            hidden = 0
        # A COO tensor hides its parts, and may share them with another. A compressed one may hold Python's tensors.
        if not self._is_complete:
            return bool(extra == 0 and hidden <= min(parts.coo, 1))
        if hidden > 0:
            return bool(extra <= 0 and hidden <= parts.coo + parts.compressed)
        return extra <= parts.compressed

    def tensors_on(self, storage: Any) -> list[Any]:
        return [self._tensors[key] for key in self._on_storage[storage._cdata]]

    def in_doubt(self, storage: Any) -> set[int]:
        """The storage, and the tensors on it, that have a reference which nothing explains at this moment."""
        keys = self._on_storage[storage._cdata]
        is_hidden = torch._C._storage_Use_Count(storage._cdata) > 1 + len(keys)
        return {*filter(self._unexplained, keys), *[storage._cdata] * is_hidden}

    def like_numpys(self, storage: Any) -> list[Any]:
        """The tensors on it that `.numpy()` could have made. That also makes the storage one that cannot be resized."""
        if storage.resizable() or "numpy" not in sys.modules:
            return []
        return [tensor for tensor in self.tensors_on(storage) if type(tensor) is torch.Tensor and tensor._base is None]
