"""The names of skipped saves, and of links to them. They are not on disk, but `os` and `shutil` show them."""

from __future__ import annotations

import errno
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .._trace.file_watch import entry_of, is_path
from .._trace.on_import import replace
from .journal import Journal

Function = Callable[..., Any]
_MOST_LINKS = 40


@dataclass(eq=False)
class Saved:
    """A file has contents, and a link a target."""

    contents: Any = None
    target: str | None = None
    # The script has opened the file itself, so an empty one is there.
    is_on_disk: bool = False
    time_ns: int = field(default_factory=time.time_ns)

    def status(self) -> os.stat_result:
        mode = stat.S_IFLNK | 0o777 if self.target else stat.S_IFREG | 0o644
        names, seconds = ("st_atime", "st_mtime", "st_ctime"), self.time_ns / 1e9
        times = dict.fromkeys(names, seconds) | {f"{name}_ns": self.time_ns for name in names}
        return os.stat_result((mode, id(self), 0, 1, os.getuid(), os.getgid(), 4096, *[int(seconds)] * 3), times)


@dataclass
class _Entry:
    """Stands for `os.DirEntry`."""

    name: Any
    path: Any
    _whole: str

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._whole, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._whole).st_ino

    def is_symlink(self) -> bool:
        return os.path.islink(self._whole)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._whole) and (follow_symlinks or not self.is_symlink())

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return False

    is_junction = is_dir


class _Scan:
    """What `os.scandir` gives."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> _Scan:
        return self

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


def _is_of_tracer(frame: Any) -> bool:
    """The watches of files must see the disk as it is."""
    while frame and frame.f_globals.get("__name__") in ("posixpath", "genericpath", "shutil"):
        frame = frame.f_back
    is_ours = frame is not None and str(frame.f_globals.get("__name__")).startswith("metatrace.")
    return is_ours and not frame.f_code.co_qualname.startswith("_Entry.")


class SavedNames:
    def __init__(self, folder: str) -> None:
        """`folder` is the supervisor's."""
        self._journal = Journal(folder)
        self.files: dict[str, Saved] = {}
        # Where skipped calls would have written files that are not known.
        self.folders: set[str] = set()

    def resolved(self, path: Any, folder: int | None = None) -> str:
        name = os.path.realpath(entry_of(path, folder))
        for _ in range(_MOST_LINKS):
            if not ((link := self.files.get(name)) and link.target):
                break
            name = os.path.realpath(os.path.join(os.path.dirname(name), link.target))
        return name

    def name_of(self, file: Any) -> str | None:
        """Of a path or an open file. A scratch copy has that of the file that it stands for."""
        if is_path(file):
            return self.resolved(file)
        try:
            name = entry_of(file.fileno())
        except (AttributeError, OSError, ValueError):
            return None
        self._journal.catch_up()
        originals = (old for old, copy in self._journal.copies.items() if os.path.realpath(copy) == name)
        return next(originals, name) if os.path.isfile(name) else None

    def _shown(self, path: Any, folder: int | None, follows: bool) -> Saved | None:
        name = (self.resolved if follows else entry_of)(path, folder) if is_path(path) else ""
        return self.files.get(name)

    def _stat(self, real: Function, path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> Any:
        saved = self._shown(path, dir_fd, follow_symlinks)
        return saved.status() if saved else real(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)

    def _lstat(self, real: Function, path: Any, *, dir_fd: int | None = None) -> Any:
        return saved.status() if (saved := self._shown(path, dir_fd, False)) else real(path, dir_fd=dir_fd)

    def _readlink(self, real: Function, path: Any, *, dir_fd: int | None = None) -> Any:
        saved = self._shown(path, dir_fd, False)
        return saved.target if saved and saved.target else real(path, dir_fd=dir_fd)

    def _entries_in(self, path: Any) -> dict[Any, _Entry]:
        folder = os.path.realpath(entry_of("." if path is None else path))
        start = "" if isinstance(path, int) else os.fspath("." if path is None else path)
        spell: Function = os.fsencode if isinstance(start, bytes) else str
        names = {spell(os.path.basename(name)): name for name in list(self.files) if os.path.dirname(name) == folder}
        return {name: _Entry(name, os.path.join(start, name), whole) for name, whole in names.items()}

    def _listdir(self, real: Function, path: Any = None) -> list[Any]:
        return list(dict.fromkeys(real(path)) | self._entries_in(path))

    def _scandir(self, real: Function, path: Any = None) -> Any:
        if not (entries := self._entries_in(path)):
            return real(path)
        with real(path) as scan:
            return _Scan([*(entry for entry in scan if entry.name not in entries), *entries.values()])

    def _make(self, path: Any, folder: int | None, saved: Saved) -> None:
        if (name := entry_of(path, folder)) in self.files or os.path.lexists(name):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(path))
        self.files[name] = saved

    def _symlink(self, real: Function, src: Any, dst: Any, *args: Any, **options: Any) -> None:
        folder = options.get("dir_fd")
        end = self.resolved(os.path.join(os.path.dirname(entry_of(dst, folder)), os.fsdecode(src)))
        if end in self.files or (end in self.folders and not os.path.lexists(end)):
            return self._make(dst, folder, Saved(target=os.fsdecode(src)))
        real(src, dst, *args, **options)

    def _link(self, real: Function, src: Any, dst: Any, **options: Any) -> None:
        if saved := self.files.get(self.resolved(src, options.get("src_dir_fd"))):
            return self._make(dst, options.get("dst_dir_fd"), Saved(saved.contents))
        real(src, dst, **options)

    def _move(self, real: Function, src: Any, dst: Any, **folders: Any) -> None:
        """Scripts save under another name first, or in another folder."""
        old, new = entry_of(src, folders.get("src_dir_fd")), entry_of(dst, folders.get("dst_dir_fd"))
        if old not in self.files or self.files[old].is_on_disk:
            real(src, dst, **folders)
        moved = {name: self.files.pop(name) for name in list(self.files) if (name + os.sep).startswith(old + os.sep)}
        self.files.pop(new, None)
        self.files |= {new + name.removeprefix(old): saved for name, saved in moved.items()}

    def _remove(self, real: Function, path: Any, *, dir_fd: int | None = None) -> None:
        saved = self.files.pop(entry_of(path, dir_fd), None)
        if not saved or saved.is_on_disk:
            real(path, dir_fd=dir_fd)

    def _copy(self, real: Function, src: Any, dst: Any, **options: Any) -> Any:
        if not (saved := self.files.get(self.resolved(src))):
            return real(src, dst, **options)
        self.files[self.resolved(dst)] = Saved(saved.contents)
        return dst

    def _copy_status(self, real: Function, src: Any, dst: Any, **options: Any) -> None:
        if self.resolved(dst) not in self.files:
            real(src, dst, **options)

    def _call(self, function: Function, real: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not (self.files or self.folders) or _is_of_tracer(sys._getframe().f_back):
            return real(*args, **kwargs)
        return function(real, *args, **kwargs)

    def install(self) -> None:
        """`shutil`'s other copies, `glob` and `pathlib` go through these."""
        for module, names, function in (
            (os, ("stat",), self._stat),
            (os, ("lstat",), self._lstat),
            (os, ("readlink",), self._readlink),
            (os, ("listdir",), self._listdir),
            (os, ("scandir",), self._scandir),
            (os, ("symlink",), self._symlink),
            (os, ("link",), self._link),
            (os, ("rename", "replace"), self._move),
            (os, ("remove", "unlink"), self._remove),
            (shutil, ("copyfile",), self._copy),
            (shutil, ("copystat", "copymode"), self._copy_status),
        ):
            for name in names:
                replace(module, name, self._call, function)
