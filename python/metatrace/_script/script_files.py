"""The files of a script: of all its threads, and of its Python children, each of which has one such watch."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn

from .._core import Unsupported
from .._trace.file_watch import EXPENDABLE_ENDINGS, entry_of, is_of_system, is_path
from .._trace.scratch_files import MOST_COPIED_BYTES, ScratchFiles
from .journal import Journal, stamp_of

# Starts the name of the folder of a file of weights that has only its header.
HEADER_ONLY = "metatrace-header-"
_HANDS_ON = ("os.rename", "os.link", "os.symlink", "os.system", "os.posix_spawn", "subprocess.Popen")
# What they write is real, and they repair their own cache.
_DOWNLOADERS = ("huggingface_hub.file_download", "huggingface_hub._snapshot_download")
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
# File times are as coarse as the kernel's tick.
_TICK_SECONDS = 0.02


def _caller() -> str:
    """The innermost line outside this package and Python's own library."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in (*sys.stdlib_module_names, "metatrace"):
            return f"{frame.f_code.co_filename}:{line}"
    return "a child process"


def _is_downloading() -> bool:
    frame: FrameType | None = sys._getframe(1) if _DOWNLOADERS[0] in (sys.modules or ()) else None
    while frame and frame.f_globals.get("__name__") not in _DOWNLOADERS:
        frame = frame.f_back
    return frame is not None


class _Thread(threading.local):
    is_in_journal = False


class ScriptFiles(ScratchFiles):
    takes_back_text = True

    def __init__(self, folder: str) -> None:
        super().__init__()
        self.source_line = _caller
        self._scratch_folder, self._thread = folder, _Thread()
        self._journal = journal = Journal(folder)
        journal.catch_up()
        self._start = journal.start or self._start
        self._made, self._stand_ins, self.unfinished = journal.made, journal.copies, journal.unfinished
        self._made.add(folder)

    @contextlib.contextmanager
    def _unwatched(self) -> Iterator[None]:
        earlier, self._thread.is_in_journal = self._thread.is_in_journal, True
        try:
            yield
        finally:
            self._thread.is_in_journal = earlier

    def _add(self, *entry: Any) -> None:
        with self._unwatched():
            self._journal.add(*entry)

    def takes_call(self) -> bool:
        if self._thread.is_in_journal:
            return False
        with self._unwatched():
            self._journal.catch_up()
        return not _is_downloading()

    def fail(self, message: str) -> NoReturn:
        self._add("failure", message)
        super().fail(message)

    def _check_running(self, name: str) -> None:
        if self._journal.has_ended:
            self.fail(f"{self.source_line()}: metatrace run has ended, so it could not take back a write to {name}")

    def _add_made(self, name: str) -> None:
        if name not in self._made:
            self._add("made", name)

    def _set_length(self, name: str, length: int | None) -> None:
        super()._set_length(name, length)
        if not name.endswith(EXPENDABLE_ENDINGS) and os.path.isfile(name):
            self._add("length", name, length)

    def _take_back(self, name: str, length: int | None) -> None:
        is_known = name in self.unfinished and (length is not None or self.unfinished[name] is None)
        if not (is_known or name.endswith(EXPENDABLE_ENDINGS) or name.startswith(self._scratch_folder + os.sep)):
            self._add("unfinished", name, length)

    def _add_stand_in(self, name: str, keeps_data: bool) -> None:
        """Two processes may do so at once, and then get the same file."""
        self._check_running(name)
        folder = os.path.join(self._scratch_folder, hashlib.sha256(os.fsencode(name)).hexdigest())
        stand_in = os.path.join(folder, os.path.basename(name))
        with self._unwatched():
            os.makedirs(folder, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as own, contextlib.suppress(FileExistsError):
                if keeps_data:
                    os.link(shutil.copyfile(name, os.path.join(own, "copy")), stand_in)
        self._add("copy", name, stand_in)

    def note_stand_ins(self) -> None:
        self.note_unfinished()
        self.takes_call()
        if not self._journal.has_stand_ins:
            stamps = {name: stamp_of(name) for name in list(self._journal.lengths)}
            time.sleep(_TICK_SECONDS if stamps else 0)
            self._add("stand-ins", stamps)

    def _distrust(self, path: Any, appends: bool = False) -> None:
        """Before a write that goes to the file itself."""
        if not self._journal.has_stand_ins or not is_path(path) or is_of_system(path):
            return
        name = os.path.realpath(entry_of(path))
        if name.endswith(EXPENDABLE_ENDINGS) or (os.path.lexists(name) and not os.path.isfile(name)):
            return
        self._check_running(name)
        if self.holds_old_data(name):
            self.object_to("write to", name)
        if not os.path.lexists(name):
            self._take_back(name, None)
        elif (length := os.path.getsize(name)) == 0 or appends:
            self._take_back(name, length)
        else:
            self._take_back(name, None if self.unfinished.get(name) != 0 else 0)

    def audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event in (*_HANDS_ON, "open") and HEADER_ONLY in str(args):
            # It has zeros for weights, and a later run must not find it among the script's files.
            if event in _HANDS_ON:
                self.fail(
                    f"{self.source_line()}: the program would keep weights of which only the header was downloaded"
                )
            if not args[2] & os.O_CREAT:
                self.note_stand_ins()
        super().audit(event, args)

    def check_open(self, path: Any, mode: str | None, flags: int) -> None:
        is_refused = flags & os.O_EXCL and is_path(path) and os.path.lexists(path)
        if flags & _WRITES and not is_refused:
            self._distrust(path, appends=bool(flags & os.O_APPEND))
        super().check_open(path, mode, flags)

    def check_rename(self, source: Any, target: Any, source_folder: int, target_folder: int) -> None:
        super().check_rename(source, target, source_folder, target_folder)
        old, new = entry_of(source, source_folder), entry_of(target, target_folder)
        pending = {name: self._journal.lengths[name] for name in self._within(old, self._journal.stamps)}
        changed = {name: length for name, length in pending.items() if stamp_of(name) != self._journal.stamps[name]}
        for name, length in (
            changed | {name: self.unfinished[name] for name in self._within(old, self.unfinished)}
        ).items():
            self._take_back(new + name.removeprefix(old), length)

    @staticmethod
    def _within(entry: str, names: dict[str, Any]) -> list[str]:
        if os.path.isdir(entry):
            return [name for name in list(names) if name.startswith(entry + os.sep)]
        return [entry] if entry in names else []

    def destination(self, path: Any, keeps_data: bool = False) -> Any:
        place = super().destination(path, keeps_data)
        self._distrust(place)
        return place

    def _can_copy(self, file: Any) -> bool:
        return self.holds_old_data(file) and os.path.getsize(file) <= MOST_COPIED_BYTES

    def open(self, open_at: Callable[[Any], Any], file: Any, mode: str) -> Any:
        """An append goes to a copy. Cutting the file afterwards could lose what a real run has added."""
        if "a" in mode and (self._journal.has_stand_ins or self._can_copy(file)):
            super().destination(file, keeps_data=True)
        return super().open(open_at, file, mode)

    def rename(self, call: Callable[..., Any], /, src: Any, dst: Any, **folders: Any) -> Any:
        """`check_rename` sees to the new name."""
        if self.holds_old_data(dst):
            return super().rename(call, src, dst, **folders)
        return call(src, dst, **folders)

    def check_end(self) -> None:
        """Another process may have been refused."""
        self.takes_call()
        for message in self._journal.failures:
            raise Unsupported(message)

    def end_trace(self) -> None:
        """The script's threads and exit handlers go on. The supervisor cleans up."""
        self.recorder, self.source_line = None, _caller
