"""Keeps a traced program, which has no data to save, from changing the files that were there before it.

The guard is an audit hook. It sees every open, rename and removal that Python makes, however the function was imported,
and refuses one on the tracing thread that would change such a file. A hook cannot send a call elsewhere, so `open` and
the renames are wrapped too: they give the program a scratch file instead, and a step that rewrites a status file still
traces. Writers in C++ and Rust raise no audit event, and are wrapped by name.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import os
import shutil
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import IO, Any, NoReturn

import torch

from .._core import Recorder, Unsupported, has_traced_tensors, listen_to_file_events
from .._graph import Graph
from . import private
from .locations import source_line
from .proxy import Proxy
from .state import Snapshot

# What the system or a library makes again by itself.
_EXPENDABLE_ENDINGS = (".pyc", ".lock")
_SYSTEM_PATHS = ("/proc/", "/sys/", "/dev/fd/", "/dev/std")
_MOST_COPIED_BYTES = 64 << 20

_guards: dict[int, _Guard] = {}


def _name(path: Any, folder: int | None = None) -> str:
    """The folder entry that a path or a descriptor names. A link in its last part is not followed."""
    if isinstance(path, int):
        return os.path.realpath(f"/proc/self/fd/{path}")
    base = "" if folder is None or folder < 0 else f"/proc/self/fd/{folder}"
    parent, last = os.path.split(os.path.join(base, os.fsdecode(path)).rstrip("/"))
    return os.path.join(os.path.realpath(parent), last)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _reaches(value: Any, kind: type) -> bool:
    return any(isinstance(item, kind) for item in Snapshot().add(value))


class _Guard:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        # The files and folders that the program has made.
        self._made: set[str] = set()
        self._scratch_folder = ""
        self._stand_ins: dict[str, str] = {}
        self._opened: weakref.WeakKeyDictionary[IO[Any], str] = weakref.WeakKeyDictionary()
        self._unfinished: set[str] = set()

    def _is_old(self, name: str) -> bool:
        if name.endswith(_EXPENDABLE_ENDINGS) or not os.path.lexists(name):
            return False
        while name not in self._made and name != "/":
            name = os.path.dirname(name)
        return name == "/"

    def _holds_old_data(self, path: Any) -> bool:
        if not isinstance(path, int) and os.path.abspath(os.fsdecode(path)).startswith(_SYSTEM_PATHS):
            return False
        name = os.path.realpath(_name(path))
        return os.path.isfile(name) and os.path.getsize(name) > 0 and (self._is_old(name) or os.stat(name).st_nlink > 1)

    def _refuse(self, verb: str, name: str) -> NoReturn:
        self.fail(f"{source_line()}: the program would {verb} {name}, which a trace leaves as it was")

    def fail(self, message: str) -> NoReturn:
        """The trace fails even if the program catches this."""
        self._recorder.last_error = message
        raise Unsupported(message)

    # Audit events

    def check_open(self, path: Any, mode: str | None, flags: int) -> None:
        if isinstance(path, int) or not flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT):
            return
        name = os.path.realpath(_name(path))
        if not os.path.lexists(name):
            self._made.add(name)
        elif flags & os.O_TRUNC or not flags & (os.O_APPEND | os.O_EXCL):
            self.check_overwrite(path)
            if os.path.isfile(name) and not os.path.getsize(name):
                self._made.add(name)

    def check_overwrite(self, path: Any, *_: Any) -> None:
        if self._holds_old_data(path):
            self._refuse("overwrite", _name(path))

    def check_removal(self, path: Any, folder: int | None = None) -> None:
        if self._is_old(name := _name(path, folder)):
            self._refuse("remove", name)

    def check_rename(self, source: Any, target: Any, source_folder: int, target_folder: int) -> None:
        for verb, name in ("rename", _name(source, source_folder)), ("replace", _name(target, target_folder)):
            if self._is_old(name):
                self._refuse(verb, name)
        self.note_made(target, target_folder)

    def note_made(self, path: Any, folder: int | None = None) -> None:
        if not os.path.lexists(name := _name(path, folder)):
            self._made.add(name)

    # Scratch files

    def destination(self, path: Any, keeps_data: bool = False) -> Any:
        """Where the program's write to `path` goes."""
        if not _is_path(path):
            return path
        name = os.path.realpath(_name(path))
        if name not in self._stand_ins and self._holds_old_data(path):
            if keeps_data and os.path.getsize(name) > _MOST_COPIED_BYTES:
                self._refuse("write to", name)
            self._scratch_folder = self._scratch_folder or tempfile.mkdtemp(prefix="metatrace-")
            stand_in = os.path.join(tempfile.mkdtemp(dir=self._scratch_folder), os.path.basename(name))
            if keeps_data:
                shutil.copyfile(name, stand_in)
            self._stand_ins[name] = stand_in
        self.note_made(name)
        return self._stand_ins.get(name, path)

    def open(self, call: Callable[..., Any], /, file: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> Any:
        # With an opener, the name may be anything.
        if not _is_path(file) or not isinstance(mode, str) or kwargs.get("opener") or "x" in mode:
            return call(file, mode, *args, **kwargs)
        overwrites = "w" in mode or {"r", "+"} <= set(mode)
        if not (overwrites or self._stand_ins):
            return call(file, mode, *args, **kwargs)
        name = os.path.realpath(_name(file))
        is_new = not os.path.lexists(name)
        place = self.destination(file, "r" in mode) if overwrites else self._stand_ins.get(name, file)
        opened = call(place, mode, *args, **kwargs)
        if (name in self._stand_ins and opened.writable()) or (is_new and "b" in mode):
            self._opened[opened] = name
        return opened

    def check_helper(self, /, file: Any, mode: Any = "r", *_: Any, **__: Any) -> None:
        """Another thread writes as it likes, unless it is about to save traced tensors, as those of `dcp.save` are."""
        if _is_path(file) and mode in ("wb", "w+b", "wb+") and self._holds_old_data(file):
            frames = traceback.walk_stack(sys._getframe(2))
            if _reaches([list(frame.f_locals.values()) for frame, _ in frames], Proxy):
                self._refuse("overwrite", _name(file))

    def rename(self, call: Callable[..., Any], /, src: Any, dst: Any, **folders: Any) -> Any:
        if folders or not os.path.isfile(src) or self._is_old(_name(src)):
            return call(src, dst, **folders)
        if (place := self.destination(dst)) is dst:
            return call(src, dst)
        shutil.copyfile(src, place)
        return os.remove(src)

    def _open_files(self) -> set[str]:
        return {name for file, name in self._opened.items() if not file.closed}

    def note_unfinished(self) -> None:
        self._unfinished |= self._open_files() - self._stand_ins.keys()

    def check_closed(self) -> None:
        """What was written to such a file after the trace would be lost."""
        for name in sorted(self._open_files() & self._stand_ins.keys()):
            raise Unsupported(
                f"the program keeps {name} open to overwrite it, but a trace leaves it as it was:"
                " open it before the trace, or append to it"
            )

    def clean_up(self) -> None:
        for name in self._unfinished:
            with contextlib.suppress(OSError):
                os.remove(name)
        if self._scratch_folder:
            shutil.rmtree(self._scratch_folder, ignore_errors=True)


_CHECKS: dict[str, Callable[..., None]] = {
    "open": _Guard.check_open,
    "os.truncate": _Guard.check_overwrite,
    "os.remove": _Guard.check_removal,
    "os.rmdir": _Guard.check_removal,
    "os.rename": _Guard.check_rename,
    "os.mkdir": lambda guard, path, mode, folder: guard.note_made(path, folder),
    "os.symlink": lambda guard, source, path, folder: guard.note_made(path, folder),
    "os.link": lambda guard, source, path, source_folder, folder: guard.note_made(path, folder),
}


def _audit(guard: _Guard, event: str, args: tuple[Any, ...]) -> None:
    if event in _CHECKS:
        _CHECKS[event](guard, *args)


def _through_guard(method: Callable[..., Any], call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A module that is imported in a trace may keep the wrapper, so it looks the guard up each time."""
    if guard := _guards.get(threading.get_ident()):
        return method(guard, call, *args, **kwargs)
    if method is _Guard.open:
        for guard in list(_guards.values()):
            guard.check_helper(*args, **kwargs)
    return call(*args, **kwargs)


def _write_natively(guard: _Guard, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The first argument that is a path is the file."""
    if (position := next((i for i, arg in enumerate(args) if _is_path(arg)), None)) is not None:
        args = (*args[:position], guard.destination(args[position]), *args[position + 1 :])
    elif "filename" in kwargs:
        kwargs["filename"] = guard.destination(kwargs["filename"])
    return call(*args, **kwargs)


def _check_saved(saved: Any) -> None:
    """`torch.save` would find out only after it has truncated the file, also on another thread or after the trace."""
    guard = _guards.get(threading.get_ident())
    if not (guard or has_traced_tensors()):
        return
    if _reaches(saved, torch.Tensor if guard else Proxy):
        message = f"{source_line()}: torch.save asks for the data, which a traced tensor does not have"
        if guard:
            guard.note_unfinished()
            guard.fail(message)
        raise Unsupported(message)


@functools.cache
def _check_every_save() -> None:
    private.before_every_save(_check_saved)


def note_data_refused() -> None:
    """A new binary file that is open now will be cut short, so it is removed when the trace ends."""
    if guard := _guards.get(threading.get_ident()):
        guard.note_unfinished()


@contextlib.contextmanager
def protected(recorder: Recorder) -> Iterator[None]:
    _check_every_save()
    guard = _Guard(recorder)
    with contextlib.ExitStack() as stack:
        stack.callback(guard.clean_up)
        for owner, name in (builtins, "open"), (io, "open"), (os, "rename"), (os, "replace"):
            method = _Guard.open if name == "open" else _Guard.rename
            # Like a built-in function, a partial does not bind when it is a class's attribute.
            wrapper = functools.partial(_through_guard, method, getattr(owner, name))
            stack.enter_context(private.replaced(owner, name, wrapper))
        for writer in (Graph, "save"), *private.native_writers():
            stack.enter_context(private.wrapped(*writer, functools.partial(_through_guard, _write_natively)))
        _guards[threading.get_ident()] = guard
        stack.callback(_guards.pop, threading.get_ident())
        listen_to_file_events(functools.partial(_audit, guard))
        stack.callback(listen_to_file_events, None)
        yield
        guard.check_closed()
