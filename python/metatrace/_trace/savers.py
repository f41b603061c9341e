"""The files of the threads and forked processes that a traced program may hand its saving to.

A saver truncates its file, or removes an older one, before it learns that it has no data, and it may outlive the trace.
So such a call is refused if its callers hold a traced value, and is otherwise left alone.
"""

from __future__ import annotations

import dataclasses
import sys
import threading
import weakref
from collections import deque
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
    """Inside containers, dataclasses and modules, but not inside other objects."""
    pending, seen = list(values), set()
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict | list | tuple | deque):
            pending.extend(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, torch.nn.Module):
            pending.extend([*value.parameters(), *value.buffers()])
        elif dataclasses.is_dataclass(type(value)):
            pending.extend(getattr(value, field.name, None) for field in dataclasses.fields(value))
        else:
            yield value


class Savers(FileWatch):
    def __init__(self, recorder: Recorder | None = None, fork: FrameType | None = None) -> None:
        super().__init__()
        # Of the trace, while it runs.
        self.recorder = recorder
        # In a process that the tracing thread has forked, the frame that did. Every tensor is traced there.
        self.fork = fork
        self._threads_before = weakref.WeakSet(threading.enumerate())
        self._threads_at_end: weakref.WeakSet[threading.Thread] | None = None

    def end_trace(self) -> None:
        self.recorder, self._threads_at_end = None, weakref.WeakSet(threading.enumerate())

    def _held_by_callers(self, only_own: bool) -> list[Any]:
        """With `only_own`, it leaves out globals and closures."""
        held: list[Any] = []
        frame: FrameType | None = sys._getframe(1)
        while frame:
            code, outer = frame.f_code, frame.f_globals
            if frame.f_locals is not outer and outer.get("__package__") != __package__:
                held += [value for name, value in frame.f_locals.items() if not (only_own and name in code.co_freevars)]
            if not only_own and not is_library_file(code.co_filename):
                held += [outer[name] for name in code.co_names if name in outer]
            frame = None if frame is self.fork else frame.f_back
        return held

    def object_to(self, verb: str, name: str, may_be_text: bool = False) -> None:
        """A thread with other work may reach traced tensors through objects that it shares with the program.

        So the search stays near the surface for one that starts after the trace, and for the status file of one that
        was there before it.
        """
        thread = threading.current_thread()
        is_later = self._threads_at_end is not None and thread not in self._threads_at_end
        is_status = may_be_text and self.recorder is not None and thread in self._threads_before
        held = self._held_by_callers(only_own=is_later)
        items = _contents(held) if is_later or is_status else Snapshot().add(held)
        if any(is_traced(item) or (self.fork and isinstance(item, torch.Tensor)) for item in items):
            message = f"{source_line()}: the program would {verb} {name} to save a traced tensor, which has no data"
            if recorder := self.recorder:
                recorder.last_error = message
            raise Unsupported(message)

    def destination(self, path: Any) -> Any:
        if is_path(path) and self.holds_old_data(path):
            self.object_to("overwrite", entry_of(path))
        return path

    def open(self, open_at: Callable[[Any], Any], file: Any, mode: str) -> Any:
        return open_at(self.destination(file) if "b" in mode and ("w" in mode or {"r", "+"} <= set(mode)) else file)

    def rename(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)
