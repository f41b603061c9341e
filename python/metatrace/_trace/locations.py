"""The module path and the source line of what the program is doing."""

from __future__ import annotations

import os
import sys
import sysconfig
from functools import cache
from types import FrameType

import torch

from . import private

_OURS = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__)))


@cache
def _is_program(file: str) -> bool:
    is_standard = file.startswith(sysconfig.get_path("stdlib")) and "-packages" not in file
    return not (is_standard or file.startswith((*_OURS, "<frozen ")))


def source_line() -> str:
    """The innermost line outside PyTorch, this package and Python's own library."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not _is_program(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


class Locations:
    """A node of the backward pass gets the place of the forward call that it belongs to."""

    def __init__(self) -> None:
        self.module = ""
        self.is_in_backward = False
        self._by_node: dict[int | None, tuple[str, str]] = {}

    def source(self) -> str:
        return self.here(torch.is_grad_enabled())[1]

    def here(self, is_grad_enabled: bool) -> tuple[str, str]:
        if self.is_in_backward and not is_grad_enabled and (known := self._by_node.get(private.running_node_number())):
            return known
        place = self.module, source_line()
        self._by_node.setdefault(private.newest_node_number(), place)
        return place
