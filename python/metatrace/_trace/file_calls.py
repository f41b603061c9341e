"""Passes the calls that open, rename or remove a file to a watch. It needs no PyTorch, so a script's children use it.

An audit hook sees every such call that Python makes, however the function was imported. A hook cannot send a call
elsewhere, so `open` and the renames are wrapped too. Writers in C, C++ and Rust raise no audit event, and are wrapped
by name.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from .._core import file_listeners
from .file_watch import FileWatch, is_path
from .on_import import once_imported, replace
from .scratch_files import ScratchFiles

Handler = Callable[..., Any]
_HDF5_MODES = {"w": "wb", "a": "r+b", "r+": "r+b", "w-": "xb", "x": "xb"}


class Watches:
    # Around a script, it takes the calls of every thread.
    of_process: ScratchFiles | None = None
    of_thread: Callable[[], FileWatch | None] = lambda: None
    # It gets the first argument of a writer that is not written in Python.
    check_written: Callable[[Any], None] = lambda _: None


def _is_logging() -> bool:
    """A handler starts and rotates its file as it does in eager. It writes only finished lines."""
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).startswith("metatrace."):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__package__") == "logging"


def _watch(takes_logs: bool = False) -> FileWatch | None:
    watch = Watches.of_process or Watches.of_thread()
    return watch if watch and (takes_logs or not _is_logging()) and watch.takes_call() else None


def _replaces_file(args: tuple[Any, ...]) -> bool:
    """For `open` in a script, whose log of stand-ins must not take the place of a real run's."""
    files = Watches.of_process
    return files is not None and args[1:2] == ("w",) and is_path(args[0]) and files.holds_old_data(args[0])


def audit(event: str, args: tuple[Any, ...]) -> None:
    if watch := _watch():
        watch.audit(event, args)


def through_watch(handle: Handler, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A module that is imported in a trace may keep the wrapper, so it looks the watch up each time."""
    watch = _watch(takes_logs=handle is _open and _replaces_file(args))
    return handle(watch, call, *args, **kwargs) if watch else call(*args, **kwargs)


def _open(watch: FileWatch, call: Callable[..., Any], /, file: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> Any:
    # With an opener, the name may be anything.
    if not is_path(file) or not isinstance(mode, str) or kwargs.get("opener"):
        return call(file, mode, *args, **kwargs)
    return watch.open(lambda place: call(place, mode, *args, **kwargs), file, mode)


def _open_hdf5(
    watch: FileWatch, call: Callable[..., Any], file: Any, /, name: Any, mode: Any = "r", *args: Any, **kwargs: Any
) -> None:
    def open_at(place: Any) -> Any:
        call(file, place, mode, *args, **kwargs)
        return file

    watch.open(open_at, name, _HDF5_MODES.get(mode, "rb")) if is_path(name) else open_at(name)


def _rename(watch: FileWatch, /, *args: Any, **kwargs: Any) -> Any:
    return watch.rename(*args, **kwargs)


def write_natively(watch: FileWatch, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The first argument that is a path is the file."""
    if args:
        Watches.check_written(args[0])
    if (position := next((i for i, arg in enumerate(args) if is_path(arg)), None)) is not None:
        args = (*args[:position], watch.destination(args[position]), *args[position + 1 :])
    else:
        kwargs |= {key: watch.destination(kwargs[key]) for key in kwargs.keys() & {"filename", "fname", "path"}}
    return call(*args, **kwargs)


# Each is a handler, a module, and the path of a function in it.
FUNCTIONS: list[tuple[Handler, str, str]] = [
    (_open, "builtins", "open"),
    (_open, "io", "open"),
    (_open, "bz2", "_builtin_open"),
    (_open, "tarfile", "bltn_open"),
    (_rename, "os", "rename"),
    (_rename, "os", "replace"),
    (write_natively, "torch", "_C._save_jit_module"),
    (write_natively, "safetensors", "serialize_file"),
    (write_natively, "safetensors.numpy", "serialize_file"),
    (write_natively, "safetensors.torch", "serialize_file"),
    (write_natively, "numpy", "savetxt"),
]
_METHODS: list[tuple[Handler, str, str]] = [
    (write_natively, "torch", "_C.PyTorchFileWriter.__init__"),
    (write_natively, "torch", "_C.ScriptModule.save"),
    (write_natively, "torch", "_C.ScriptModule._save_for_mobile"),
    (write_natively, "torch", "_C.ScriptFunction.save"),
    (_open_hdf5, "h5py", "File.__init__"),
]


def _watch_function(handle: Handler, path: str, module: ModuleType) -> None:
    *outer, name = path.split(".")
    owner = functools.reduce(getattr, outer, module)
    if hasattr(owner, name):
        replace(owner, name, through_watch, handle)


def _watch_method(handle: Handler, path: str, module: ModuleType) -> None:
    *outer, name = path.split(".")
    cls = functools.reduce(getattr, outer, module)
    if not (original := getattr(cls, name, None)):
        return

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return through_watch(handle, original, *args, **kwargs)

    setattr(cls, name, method)


@functools.cache
def watch_from_now_on() -> None:
    """The audit events and the methods."""
    file_listeners().append(audit)
    for handle, module, path in _METHODS:
        once_imported(module, functools.partial(_watch_method, handle, path))


def watch_process(watch: ScratchFiles) -> None:
    """Until it ends."""
    Watches.of_process = watch
    watch_from_now_on()
    for handle, module, path in FUNCTIONS:
        once_imported(module, functools.partial(_watch_function, handle, path))
