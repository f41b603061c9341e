"""The tracing thread's files. An overwrite goes to a scratch file, so a step that rewrites a status file traces."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from .._core import Recorder, Unsupported
from .file_watch import FileWatch, entry_of, is_of_system, is_path

MOST_COPIED_BYTES = 64 << 20


class ScratchFiles(FileWatch):
    takes_back_text = False

    def __init__(self) -> None:
        super().__init__()
        # Of the trace, while it runs.
        self.recorder: Recorder | None = None
        self.source_line: Callable[[], str] = str
        self._scratch_folder = ""
        self._stand_ins: dict[str, str] = {}
        self._opened: list[tuple[weakref.ref[Any], str]] = []
        # Of each real file whose writes may be taken back, the length when it was last opened, or None if it was new.
        self._lengths: dict[str, int | None] = {}
        # Those of them whose writes are taken back at the end.
        self.unfinished: dict[str, int | None] = {}

    def object_to(self, verb: str, name: str, may_be_text: bool = False) -> NoReturn:
        self.fail(f"{self.source_line()}: the program would {verb} {name}, which a trace leaves as it was")

    def fail(self, message: str) -> NoReturn:
        """The trace fails even if the program catches this."""
        if recorder := self.recorder:
            recorder.last_error = message
        raise Unsupported(message)

    def destination(self, path: Any, keeps_data: bool = False) -> Any:
        """Where the program's write to `path` goes."""
        if not is_path(path):
            return path
        name = os.path.realpath(entry_of(path))
        if name not in self._stand_ins and self.holds_old_data(path):
            if keeps_data and os.path.getsize(name) > MOST_COPIED_BYTES:
                self.object_to("write to", name)
            self._add_stand_in(name, keeps_data)
        self.note_made(name)
        return self._stand_ins.get(name, path)

    def _add_stand_in(self, name: str, keeps_data: bool) -> None:
        self._scratch_folder = self._scratch_folder or tempfile.mkdtemp(prefix="metatrace-")
        stand_in = os.path.join(tempfile.mkdtemp(dir=self._scratch_folder), os.path.basename(name))
        if keeps_data:
            shutil.copyfile(name, stand_in)
        self._stand_ins[name] = stand_in

    def _set_length(self, name: str, length: int | None) -> None:
        self._lengths[name] = length

    def _take_back(self, name: str, length: int | None) -> None:
        self.unfinished.setdefault(name, length)

    def open(self, open_at: Callable[[Any], Any], file: Any, mode: str) -> Any:
        is_reading = not set(mode) & set("wax+")
        if is_reading and not self._stand_ins:
            return open_at(file)
        name = os.path.realpath(entry_of(file))
        length = os.path.getsize(name) if os.path.exists(name) else None
        if "w" in mode or {"r", "+"} <= set(mode):
            opened = open_at(self.destination(file, "r" in mode))
        else:
            opened = open_at(file if "x" in mode else self._stand_ins.get(name, file))
        may_hold_results = "b" in mode or (self.takes_back_text and not is_of_system(file))
        if may_hold_results and name not in self._stand_ins and (length is None or "a" in mode):
            self._set_length(name, length)
        elif not is_reading:
            self._lengths.pop(name, None)
        if not is_reading:
            self._opened.append((weakref.ref(opened), name))
        return opened

    def rename(self, call: Callable[..., Any], /, src: Any, dst: Any, **folders: Any) -> Any:
        if folders or not os.path.isfile(src) or self.must_stay(entry_of(src)):
            return call(src, dst, **folders)
        if (place := self.destination(dst)) is dst:
            if self.unfinished.get(os.path.realpath(src), 0) is None:
                self._take_back(os.path.realpath(dst), None)
            return call(src, dst)
        shutil.copyfile(src, place)
        return os.remove(src)

    def _open_files(self) -> set[str]:
        """An HDF5 file is false once it is closed."""
        return {name for ref, name in list(self._opened) if (file := ref()) and not getattr(file, "closed", False)}

    def note_unfinished(self) -> None:
        for name in self._open_files() & self._lengths.keys():
            self._take_back(name, self._lengths.get(name))

    def note_stand_ins(self) -> None:
        self.note_unfinished()

    def check_end(self) -> None:
        """What was written to such a file after the trace would be lost."""
        for name in sorted(self._open_files() & self._stand_ins.keys()):
            raise Unsupported(
                f"the program keeps {name} open to overwrite it, but a trace leaves it as it was:"
                " open it before the trace, or append to it"
            )

    def end_trace(self) -> None:
        take_back(self.unfinished)
        if self._scratch_folder:
            shutil.rmtree(self._scratch_folder, ignore_errors=True)


def take_back(lengths: Mapping[str, int | None]) -> list[str]:
    """Cuts each file to its length, or removes it if that is None. Returns those that have changed."""
    changed = []
    for name, length in lengths.items():
        with contextlib.suppress(OSError):
            if length is None or os.path.getsize(name) > length:
                os.remove(name) if length is None else os.truncate(name, length)
                changed.append(name)
    return changed
