"""Moves storages into shared memory for `install`, while other threads may be using them."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from itertools import chain, compress
from operator import call, contains, eq
from typing import Any

import torch

from .. import _core
from ._exports import is_unexported_in_use
from ._storages import check_movable, is_in_shared_memory, link_to_segment, linking, new_storage_on
from ._tensors import PLAIN

_ATTEMPTS = 3
_GLANCES = 10
_BUSY_SECONDS = 1
EXPORTED = "_metatrace_exported"


def marking(export: Callable[..., Any]) -> Callable[..., Any]:
    """The mark shows an export that a busy thread makes after the references were counted."""

    @wraps(export)
    def marked(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(tensor) in PLAIN and torch._C._has_storage(tensor):
            setattr(tensor.untyped_storage(), EXPORTED, True)
        return export(tensor, *args, **kwargs)

    setattr(marked, EXPORTED, True)
    return marked


def are_segments_named() -> bool:
    """Under that strategy, a message outlives its sender, and PyTorch's helper cleans up after a kill."""
    return bool(torch.multiprocessing.get_sharing_strategy() == "file_system")


def host_storage(value: Any) -> Any:
    """That of a CPU storage or an ordinary tensor, unless it is empty."""
    if isinstance(value, torch.Tensor):
        is_ordinary = value.layout is torch.strided and not value.is_nested and not value.is_quantized
        if not is_ordinary or (value.requires_grad and not value.is_leaf):
            return None
        value = value.untyped_storage()
    return value if value.device.type == "cpu" and value.nbytes() else None


def _counters(storage: Any, sent: list[Any]) -> tuple[list[Any], list[Any]]:
    """Probes for the numbers of references, and for those of writes."""
    references = [partial(torch._C._storage_Use_Count, storage._cdata), *(tensor._use_count for tensor in sent)]
    return references, [partial(getattr, tensor, "_version") for tensor in sent if not tensor.is_inference()]


def _move_all(private: dict[Any, list[Any]], sent: list[Any]) -> None:
    """Raises Unsupported, and moves none, if any cannot move. The values are the sent tensors on each storage."""
    probes = {each: [*chain(*_counters(each, on))] for each, on in private.items() if not is_in_shared_memory(each)}
    before = [tuple(map(call, counters)) for counters in probes.values()]
    check_movable(list(probes), sent)
    for (storage, counters), expected in zip(probes.items(), before, strict=True):
        _swap(storage, are_segments_named(), counters, expected)


def move_together(sent: list[Any]) -> None:
    """Moves the storages that can. Usually all can, and one search shows it."""
    private: defaultdict[Any, list[Any]] = defaultdict(list)
    for tensor in sent:
        if (storage := host_storage(tensor)) is not None and not is_in_shared_memory(storage):
            private[storage].append(tensor)
    if not private:
        return
    with linking, torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        try:
            _move_all(private, sent)
        except _core.Unsupported:
            for storage, on in private.items() if len(private) > 1 else ():
                with suppress(_core.Unsupported):
                    _move_all({storage: on}, on)


def move(storage: Any, sent: list[Any], is_by_name: bool) -> bool:
    """The thread that called `put` runs on, and the views that it makes meanwhile look like exports."""
    references, writes = _counters(storage, sent)
    counters = references + writes
    # Both `.numpy()` and borrowed memory bar a resize.
    signs = [storage.resizable, partial(contains, vars(storage), EXPORTED)]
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
