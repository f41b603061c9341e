"""The second stage of a call: in the dispatcher, before autocast and autograd have seen it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch

from .._core import has_builtin_rule
from . import attention, composites, private
from .autocast import Autocast
from .session import Session
from .signature import signature_of

_current: list[tuple[Session, Autocast]] = []


def is_active() -> bool:
    return bool(_current)


@contextlib.contextmanager
def active(session: Session) -> Iterator[None]:
    autocast = Autocast()
    _current.append((session, autocast))
    try:
        with autocast.allowed(), _hooks().enabled():
            yield
    finally:
        _current.pop()


def _is_kept_whole(op: private.Operator) -> bool:
    """One that writes or gives a view decomposes into calls that autograd has to see."""
    signature = signature_of(op)
    return has_builtin_rule(signature.name) and not (
        signature.writes or signature.returns_view or any(signature.is_plain)
    )


def _kernel(op: private.Operator, handler: composites.Handler, cast_on: frozenset[str]) -> Callable[..., Any]:
    def kernel(keys: private.KeySet, /, *args: Any, **kwargs: Any) -> Any:
        session, autocast = _current[0]
        call = composites.Call(session, op, keys, args, kwargs)
        with private.functions_off():
            if cast_on and (torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu")):
                result = autocast.apply(call, cast_on)
                if result is not NotImplemented:
                    return result
            return handler(call)

    return kernel


@cache
def _hooks() -> private.Hooks:
    cast = {kind: set(private.operators_with_kernel(f"Autocast{kind.upper()}")) for kind in ("cpu", "cuda")}
    handlers: dict[private.Operator, composites.Handler] = dict.fromkeys(
        cast["cpu"] | cast["cuda"], composites.Call.resume
    )
    for op in filter(_is_kept_whole, private.operators_with_kernel("CompositeImplicitAutograd")):
        handlers[op] = composites.whole
    hooks = private.Hooks()
    for op, handler in (handlers | composites.HANDLERS | attention.HANDLERS).items():
        hooks.add(op, _kernel(op, handler, frozenset(kind for kind in cast if op in cast[kind])))
    return hooks
