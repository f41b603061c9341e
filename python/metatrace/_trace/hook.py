"""The second stage of a call: in the dispatcher, before autocast and autograd have seen it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch

from .._core import builtin_definition
from .._rules import WITH_AUTOCAST
from . import composites, private
from .autocast import Autocast
from .session import Session
from .signature import signature_of

_current: list[tuple[Session, Autocast]] = []
_hooked_for_casts: set[private.Operator] = set()


def is_active() -> bool:
    return bool(_current)


def note_gpu_read() -> None:
    """The program has asked about the GPU, and may pick its operators by the answer."""
    for session, *_ in _current:
        session.recorder.note_picked_for(gpu=True, attention=False)


@contextlib.contextmanager
def active(session: Session) -> Iterator[None]:
    autocast = Autocast()
    _current.append((session, autocast))
    _hook_casts.cache_clear()
    try:
        if private.is_casting():
            _hook_casts()
        with autocast.allowed(), private.wrapped(torch, "set_autocast_enabled", _set_autocast), _hooks().enabled():
            yield
    finally:
        _current.pop()


def _is_kept_whole(op: private.Operator) -> bool:
    """One that writes or gives a view decomposes into calls that autograd has to see."""
    signature = signature_of(op)
    return builtin_definition(signature.name) is not None and not (
        signature.writes or signature.returns_view or any(signature.is_plain)
    )


def _kernel(op: private.Operator, handler: composites.Handler, cast_on: frozenset[str]) -> Callable[..., Any]:
    def kernel(keys: private.KeySet, /, *args: Any, **kwargs: Any) -> Any:
        session, autocast = _current[0]
        call = composites.Call(session, op, keys, args, kwargs)
        with private.functions_off():
            if cast_on and private.is_casting():
                result = autocast.apply(call, cast_on)
                if result is not NotImplemented:
                    return result
            return handler(call)

    return kernel


@cache
def _cast_on() -> dict[private.Operator, frozenset[str]]:
    """The device types on which autocast has a policy for each operator."""
    cast = {
        kind: set(private.operators_with_kernel(f"Autocast{kind.upper()}", WITH_AUTOCAST)) for kind in ("cpu", "cuda")
    }
    return {op: frozenset(kind for kind in cast if op in cast[kind]) for op in cast["cpu"] | cast["cuda"]}


@cache
def _handlers() -> dict[private.Operator, composites.Handler]:
    kept = filter(_is_kept_whole, private.operators_with_kernel("CompositeImplicitAutograd"))
    return dict.fromkeys(kept, composites.whole) | composites.HANDLERS


@cache
def _hooks() -> private.Hooks:
    hooks = private.Hooks()
    for op, handler in _handlers().items():
        hooks.add(op, _kernel(op, handler, _cast_on().get(op, frozenset())))
    return hooks


@cache
def _hook_casts() -> None:
    """A hook costs half as much again as the call, so those that only autocast needs wait until a program uses it."""
    _cast_on.cache_clear()  # The user may have registered autocast for an operator since the last trace.
    for op in _cast_on().keys() - _handlers().keys() - _hooked_for_casts:
        _hooks().add(op, _kernel(op, composites.Call.resume, _cast_on()[op]))
        _hooked_for_casts.add(op)


def _set_autocast(set_enabled: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    set_enabled(*args, **kwargs)
    if private.is_casting():
        _hook_casts()
