"""Traced tensors that are one object in eager at some sizes, and two at others.

`x.contiguous()` is `x` itself where no copy is needed. That shows only if `t_` or the like then changes the shape of
one of them, so only then does it cost a guard.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable

from .proxy import Proxy, refresh


class _Node:
    """It outlives its tensor, since two others may be one object by way of it."""

    def __init__(self, proxy: Proxy) -> None:
        self.proxy = weakref.ref(proxy)
        self.links: list[tuple[_Node, Callable[[], bool]]] = []


def link(given: Proxy, result: Proxy, are_one: Callable[[], bool]) -> None:
    """`are_one` may record guards. It must hold no tensor, or that would live too long."""
    first, second = (proxy.__dict__.setdefault("_twins", _Node(proxy)) for proxy in (given, result))
    first.links.append((second, are_one))
    second.links.append((first, are_one))


def share_shape(proxy: Proxy) -> None:
    """Gives the tensor's new shape to those that are the same object."""
    found = [node] if (node := proxy.__dict__.get("_twins")) else []
    for node in found:
        for other, are_one in node.links:
            if other.proxy() is not None:
                proxy._value.offset()  # Reading a layout turns the layout guards into guards.
            if other not in found and are_one():
                found.append(other)
    for twin in (node.proxy() for node in found[1:]):
        if twin is not None:
            twin._value = proxy._value
            refresh(twin)
