"""The second stage of a call: in the dispatcher, before autocast and autograd have seen it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import torch

from .._core import find_definition, registered_names
from . import batching, composites, derivatives, patches, private
from .autocast import Autocast, cast_operators
from .proxy import is_subclass
from .session import Session
from .signature import signature_of

_current: list[tuple[Session, Autocast]] = []
# Each kernel reads its handler from a list of one, since an operator hashes slowly.
_handlers: dict[private.Operator, list[composites.Handler]] = {}


@contextlib.contextmanager
def active(session: Session, autocast: Autocast) -> Iterator[None]:
    _current.append((session, autocast))
    if names := registered_names():
        # These rules, and their operators' autocast, may have changed since the last trace.
        cast_operators.cache_clear()
        _hook_casts.cache_clear()
    try:
        _hook_composites()
        _hook_whole(op for op in map(private.find_operator, names) if op and private.is_composite(op))
        if private.is_casting():
            _hook_casts()
        if private.is_in_forward_mode():
            _hook_transforms()
        with _hooks().enabled():
            yield
    finally:
        _current.pop()
        # PyTorch's own cache would keep proxies, if the trace runs inside a region.
        autocast.clear(torch.clear_autocast_cache)


def _is_kept_whole(op: private.Operator) -> bool:
    """One that writes or gives a view decomposes into calls that autograd has to see."""
    signature = signature_of(op)
    return find_definition(signature.name) is not None and not (
        signature.writes or signature.returns_view or any(signature.is_plain)
    )


def _hook(op: private.Operator, handler: composites.Handler) -> None:
    """A handler takes the place of none but `resume`, which is there only for autocast."""
    if op in _handlers:
        if _handlers[op] == [composites.Call.resume]:
            _handlers[op][0] = handler
        return
    slot, is_norm = [handler], op in derivatives.PLAIN_NORMS

    def kernel(keys: private.KeySet, /, *args: Any, **kwargs: Any) -> Any:
        session, autocast = _current[-1]
        call = composites.Call(session, op, keys, args, kwargs)
        # A subclass or a transform comes first. The calls that it makes on our tensors get here in turn.
        if session.inputs.has_subclasses and any(map(is_subclass, call.tensors())):
            return call.resume()
        with private.functions_off():
            if is_norm and private.is_in_forward_mode() and derivatives.is_symbolic(args[0].shape):
                return derivatives.norm_with_tangent(session, op, *args)
            if private.is_in_transform():
                result = batching.under_vmap(call)
                return call.resume() if result is NotImplemented else result
            result = autocast.apply(call) if private.is_casting() else NotImplemented
            return slot[0](call) if result is NotImplemented else result

    _hooks().add(op, kernel)
    _handlers[op] = slot


def _hook_whole(operators: Iterable[private.Operator]) -> None:
    for op in filter(_is_kept_whole, operators):
        _hook(op, composites.whole)


_hooks = cache(private.Hooks)


@cache
def _hook_composites() -> None:
    for op, handler in composites.HANDLERS.items():
        _hook(op, handler)
    _hook_whole(private.operators_with_kernel("CompositeImplicitAutograd"))


@cache
def _hook_casts() -> None:
    """A hook costs half as much again as the call, so those that only autocast needs wait until a program uses it."""
    for op in cast_operators():
        _hook(op, composites.Call.resume)


def _set_autocast(_: Autocast, set_enabled: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    set_enabled(*args, **kwargs)
    if private.is_casting():
        _hook_casts()


@cache
def _hook_transforms() -> None:
    """Likewise those that only `vmap` and forward mode need."""
    for op in batching.HANDLERS:
        _hook(op, composites.Call.resume)


def _enter_transform(_: Session, enter: Callable[..., Any], *args: Any) -> Any:
    _hook_transforms()
    return enter(*args)


PATCHES = [
    *(patches.handled("session", owner, name, _enter_transform) for owner, name in private.TRANSFORM_ENTRIES),
    patches.handled("autocast", torch, "set_autocast_enabled", _set_autocast),
    patches.handled("autocast", torch, "clear_autocast_cache", Autocast.clear),
]
