"""The symbolic numbers that a traced program holds. To the program they pass for Python's own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from .._core import SymNode
from . import private
from .locations import callers


def _passing_for(plain: type) -> property:
    """`isinstance` reads `__class__` where the type does not match. PyTorch must go on telling the two apart."""
    return property(partial(callers.apparent_class, plain))


def _as_formula(number: Any, spec: str) -> str:
    return str(number)


class Integer(torch.SymInt):
    __class__ = _passing_for(int)
    __format__ = _as_formula
    # Whether one has been a key since this was last cleared.
    was_hashed = False

    def __hash__(self) -> int:
        Integer.was_hashed = True
        return hash(int(self))


class Real(torch.SymFloat):
    __class__ = _passing_for(float)
    __format__ = _as_formula


class Truth(torch.SymBool):
    __class__ = _passing_for(bool)


PLAIN: dict[type, type] = {Integer: int, Real: float, Truth: bool}


def from_node(node: SymNode) -> Any:
    return (Integer if node.is_int() else Truth if node.is_bool() else Real)(node)


@contextlib.contextmanager
def kept_through_arithmetic() -> Iterator[None]:
    """PyTorch makes each result an instance of its own class."""

    def initialiser(ours: type) -> Any:
        def initialise(self: Any, node: Any) -> None:
            self.node = node
            if type(node) is SymNode and type(self) is not ours:
                self.__class__ = ours

        return initialise

    with contextlib.ExitStack() as stack:
        for ours in PLAIN:
            stack.enter_context(private.replaced(ours.__base__, "__init__", initialiser(ours)))
        yield
