"""The states of random generators, which a program may seed or draw from."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch


@functools.cache
def state_of_generator(cls: type) -> Callable[[Any], Callable[[], None]] | None:
    """For a random generator's class: a function that takes one, and gives a function that puts its state back."""
    numpy = sys.modules.get("numpy.random")
    if issubclass(cls, torch.default_generator.__class__) or (numpy and issubclass(cls, numpy.RandomState)):
        return lambda generator: functools.partial(generator.set_state, generator.get_state())
    if numpy and issubclass(cls, numpy.Generator):
        return lambda generator: functools.partial(
            setattr, generator.bit_generator, "state", generator.bit_generator.state
        )
    if issubclass(cls, random.Random) and not issubclass(cls, random.SystemRandom):
        return lambda generator: functools.partial(generator.setstate, generator.getstate())
    return None


class _NumpyState:
    """That of NumPy's global generator. Reading or setting it takes 0.1 ms, so its memory is compared first."""

    def __init__(self, numpy_random: Any) -> None:
        self._random, self.memory, self._state = numpy_random, _memory_of(numpy_random), numpy_random.get_state(False)

    def restore(self) -> None:
        if self.memory is None or self.memory != _memory_of(self._random):
            self._random.set_state(self._state)


def _memory_of(numpy_random: Any) -> bytes | None:
    """The default generator keeps its whole state in these two objects."""
    objects = numpy_random.get_state.__self__, numpy_random.get_bit_generator()
    if type(objects[1]) is not numpy_random.MT19937:
        return None
    header = object.__basicsize__
    return b"".join([ctypes.string_at(id(each) + header, type(each).__basicsize__ - header) for each in objects])


_last: _NumpyState | None = None


def _numpy_state() -> _NumpyState | None:
    global _last
    if (numpy_random := sys.modules.get("numpy.random")) and not (
        _last and _last.memory and _last.memory == _memory_of(numpy_random)
    ):
        _last = _NumpyState(numpy_random)
    return _last


@contextlib.contextmanager
def generators_restored() -> Iterator[None]:
    """The global ones of Python, NumPy and PyTorch."""
    pythons, numpys = random.getstate(), _numpy_state()
    torchs = [(each, each.get_state()) for each in (torch.default_generator, *torch.cuda.default_generators)]
    try:
        yield
    finally:
        random.setstate(pythons)
        if numpys:
            numpys.restore()
        for generator, state in torchs:
            generator.set_state(state)
