"""What a script's processes have done to files. Each appends to one journal, and reads what the others have added.

An entry only ever adds to what is known, and may be read twice, so neither threads nor processes take a lock. It is
also written while Python shuts down, when the built-in `open` is gone.
"""

from __future__ import annotations

import io
import json
import os
import time
from typing import Any

_NAME = "journal"
# A script's `os.stat` is replaced.
_stat = os.stat


def stamp_of(name: str) -> list[int] | None:
    """It changes when the file is written to."""
    try:
        status = _stat(name)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


class Journal:
    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, _NAME)
        self.start = 0
        self.has_ended = self.has_stand_ins = False
        self.made: set[str] = set()
        # By the name of an old file, the scratch file that its writes go to.
        self.copies: dict[str, str] = {}
        # The files that were written to, each with its length before, or None if it was new.
        self.lengths: dict[str, int | None] = {}
        # Their stamps when the script first got stand-ins.
        self.stamps: dict[str, list[int] | None] = {}
        # The files whose writes are taken back, likewise with their lengths.
        self.unfinished: dict[str, int | None] = {}
        self.failures: dict[str, None] = {}
        self._position = 0

    def begin(self) -> None:
        os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        self.add("start", time.time_ns())

    def add(self, *entry: Any) -> None:
        try:
            with io.FileIO(self.path, "a", opener=_open_existing) as file:
                file.write(json.dumps(entry).encode() + b"\n")
        except FileNotFoundError:
            self._apply(*entry)
        self.catch_up()

    def catch_up(self) -> None:
        position = self._position
        try:
            if _stat(self.path).st_size == position:
                return
            with io.FileIO(self.path) as file:
                file.seek(position)
                lines = file.read().split(b"\n")[:-1]
        except FileNotFoundError:
            self.has_ended = True
            return
        for line in lines:
            self._apply(*json.loads(line))
        self._position = position + sum(map(len, lines)) + len(lines)

    def _apply(self, kind: str, subject: Any, detail: Any = None) -> None:
        match kind:
            case "start":
                self.start = subject
            case "made":
                self.made.add(subject)
            case "copy":
                self.copies[subject] = detail
            case "length":
                self.lengths[subject] = detail
            case "stand-ins":
                self.stamps, self.has_stand_ins = subject | self.stamps, True
            case "unfinished":
                self.unfinished[subject] = None if detail is None else self.unfinished.get(subject, detail)
            case "failure":
                self.failures[subject] = None

    def to_take_back(self) -> dict[str, int | None]:
        """A file may have been written through a mapping, or by a process that had it open."""
        changed = {name: self.lengths[name] for name, stamp in self.stamps.items() if stamp_of(name) != stamp}
        return changed | self.unfinished


def _open_existing(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_CREAT)
