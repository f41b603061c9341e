"""Replaces attributes of PyTorch and other libraries while a mode is open, where they have no hook of their own."""

from __future__ import annotations

import builtins
import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import private

Function = Callable[..., Any]
_UNSET = object()


class Patch:
    """`owner` may be the name of a module, and `path` may lead through one of its classes.

    `make` takes the original and gives the replacement. That is kept for later traces, while the original stays.
    """

    __slots__ = ("_make", "_outer", "_own", "_owner", "_replacement", "name")

    def __init__(self, owner: Any, path: str, make: Callable[[Any], Any]) -> None:
        self._owner, self._make = owner, make
        self._outer, _, self.name = path.rpartition(".")
        self._own: Any = _UNSET
        self._replacement: Any = _UNSET

    def apply(self) -> tuple[Any, str, Any, Any] | None:
        """The owner, the name, what it had and what it has now. None if it is not there, or is replaced already."""
        owner, name = self._owner, self.name
        if type(owner) is str:
            owner = sys.modules.get(owner)
        if self._outer:
            owner = getattr(owner, self._outer, None)
        if owner is None or (own := owner.__dict__.get(name)) is self._replacement:
            return None
        if own is not self._own:
            # A module's code also finds the built-in functions.
            if (original := getattr(owner, name, None) or getattr(builtins, name, None)) is None:
                return None
            made = self._make(original)
            self._own, self._replacement = own, staticmethod(made) if isinstance(own, staticmethod) else made
        setattr(owner, name, self._replacement)
        return owner, name, own, self._replacement


def replacing(owner: Any, path: str, replacement: Any) -> Patch:
    return Patch(owner, path, lambda _: replacement)


def handled(part: str, owner: Any, path: str, handle: Function) -> Patch:
    """Calls in a mode go to `handle`, after that part of the mode and the original. Other threads' calls do not."""

    def make(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            if (mode := private.thread.owner) is None:
                return original(*args, **kwargs)
            return handle(getattr(mode, part), original, *args, **kwargs)

        return call

    return Patch(owner, path, make)


class Applied:
    """Takes back the patches that it has applied."""

    def __init__(self) -> None:
        self._wanted: list[Sequence[Patch]] = []
        self._done: list[tuple[Any, str, Any, Any]] = []

    def add(self, patches: Sequence[Patch]) -> Applied:
        if patches not in self._wanted:
            self._wanted.append(patches)
        self._done.extend(filter(None, map(Patch.apply, patches)))
        return self

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Afterwards those apply too whose owners have been imported meanwhile."""
        self.__exit__()
        try:
            yield
        finally:
            for patches in self._wanted:
                self.add(patches)

    def __enter__(self) -> Applied:
        return self

    def __exit__(self, *_: object) -> None:
        while self._done:
            owner, name, own, replacement = self._done.pop()
            if own is not None:
                setattr(owner, name, own)
            elif owner.__dict__.get(name) is replacement:
                delattr(owner, name)
