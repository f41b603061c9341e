"""The module path and the source line of what the program is doing."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from functools import cache
from types import FrameType

import torch

from . import private

_PACKAGE, _TORCH = (os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), torch.__file__))
OURS, PYTORCH, STANDARD, PROGRAM = "ours", "PyTorch", "standard", "program"


@cache
def origin_of(file: str) -> str:
    """Other libraries are part of the program."""
    if file.startswith("<frozen ") or (file.startswith(sysconfig.get_path("stdlib")) and "-packages" not in file):
        return STANDARD
    return OURS if file.startswith(_PACKAGE) else PYTORCH if file.startswith(_TORCH) else PROGRAM


def frames_outside() -> Iterator[FrameType]:
    """The callers that are not of this package, from the innermost."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if origin_of(frame.f_code.co_filename) is not OURS:
            yield frame
        frame = frame.f_back


def source_line() -> str:
    """The innermost line outside PyTorch, this package and Python's own library."""
    frame: FrameType | None = sys._getframe(1)
    while frame and origin_of(frame.f_code.co_filename) is not PROGRAM:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


class Locations:
    """A node of the backward pass gets the place of the forward call that it belongs to."""

    def __init__(self, value_count: Callable[[], int]) -> None:
        self.module = ""
        self.is_in_backward = False
        # The number of the first value that autograd's running node has made.
        self.first_value_of_node = 0
        self._value_count = value_count
        self._running: int | None = None
        self._by_node: dict[int | None, tuple[str, str]] = {}

    def source(self) -> str:
        return self.here(torch.is_grad_enabled())[1]

    def here(self, is_grad_enabled: bool) -> tuple[str, str]:
        if self.is_in_backward and not is_grad_enabled:
            if (running := private.running_node_number()) != self._running:
                self._running, self.first_value_of_node = running, self._value_count()
            if known := self._by_node.get(running):
                return known
        place = self.module, source_line()
        self._by_node.setdefault(private.newest_node_number(), place)
        return place
