"""The files of the threads and forked processes that a traced program may hand its saving to.

A saver truncates its file, or removes an older one, before it learns that it has no data, and it may outlive the trace.
So such a call is refused if its callers hold a traced value, and is otherwise left alone.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import torch

from .._core import Recorder, SymNode, Unsupported
from .file_watch import FileWatch, entry_of, is_path
from .locations import source_line
from .proxy import Proxy
from .state import Snapshot, is_library_file


def is_traced(value: Any) -> bool:
    is_number = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
    return isinstance(value.node, SymNode) if is_number else isinstance(value, Proxy)


def _contents(values: Iterable[Any]) -> Iterator[Any]:
    """Inside containers, but not inside objects."""
    pending, seen = list(values), set()
    while pending:
        if not isinstance(value := pending.pop(), dict | list | tuple):
            yield value
        elif id(value) not in seen:
            seen.add(id(value))
            pending.extend(value.values() if isinstance(value, dict) else value)


class Savers(FileWatch):
    def __init__(self, recorder: Recorder | None = None, fork: FrameType | None = None) -> None:
        super().__init__()
        # Of the trace, while it runs.
        self.recorder = recorder
        # In a process that the tracing thread has forked, the frame that did. Every tensor is traced there.
        self.fork = fork

    def _held_by_callers(self) -> list[Any]:
        held: list[Any] = []
        frame: FrameType | None = sys._getframe(1)
        while frame:
            code, outer = frame.f_code, frame.f_globals
            if frame.f_locals is not outer and outer.get("__package__") != __package__:
                held += frame.f_locals.values()
            if not is_library_file(code.co_filename):
                held += [outer[name] for name in code.co_names if name in outer]
            frame = None if frame is self.fork else frame.f_back
        return held

    def object_to(self, verb: str, name: str, is_binary: bool = False) -> None:
        """While the trace runs, a model's objects hold traced tensors, and a thread with other work may reach them."""
        held = self._held_by_callers()
        items = _contents(held) if self.recorder and not is_binary else Snapshot().add(held)
        if any(is_traced(item) or (self.fork and isinstance(item, torch.Tensor)) for item in items):
            message = f"{source_line()}: the program would {verb} {name} to save a traced tensor, which has no data"
            if recorder := self.recorder:
                recorder.last_error = message
            raise Unsupported(message)

    def destination(self, path: Any) -> Any:
        if is_path(path) and self.holds_old_data(path):
            self.object_to("overwrite", entry_of(path), is_binary=True)
        return path

    def open(self, open_at: Callable[[Any], Any], file: Any, mode: str) -> Any:
        return open_at(self.destination(file) if "b" in mode and ("w" in mode or {"r", "+"} <= set(mode)) else file)

    def rename(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)
