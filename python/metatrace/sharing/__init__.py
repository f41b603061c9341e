"""Tensors between the processes of one user, without copying their data. Importing this changes nothing elsewhere."""

from __future__ import annotations

import multiprocessing
import os
import select
import socket
import stat
import sys
import threading
import time
import weakref
from functools import cache
from importlib.util import find_spec
from multiprocessing import util
from multiprocessing.connection import Connection
from multiprocessing.queues import SimpleQueue
from multiprocessing.reduction import ForkingPickler
from queue import Empty
from typing import Any, Literal, TypeVar

from .. import _core
from .._graph import Graph
from ._pickling import from_items, stream_of, to_items

__all__ = ["Queue", "install", "pack", "recv", "release_lent", "send", "share", "unpack"]

T = TypeVar("T")
Transport = Literal["descriptor", "named"]

# How long an exiting process waits for the next of its queued messages to be taken.
_PATIENCE_MS = 5000
# It looks for Ctrl-C this often meanwhile.
_GLANCE_MS = 100
# A longer wait does not fit the system's calls, and is taken for an endless one.
_LONGEST_WAIT_S = 2**31 // 1000

# For each connection or socket, the locks that let one thread at a time send on it, and one receive.
_send_locks: weakref.WeakKeyDictionary[Any, threading.Lock] = weakref.WeakKeyDictionary()
_receive_locks: weakref.WeakKeyDictionary[Any, threading.Lock] = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_send_locks.clear)
os.register_at_fork(after_in_child=_receive_locks.clear)


def send(channel: Any, value: object, *, transport: Transport = "descriptor") -> None:
    """Sends anything that can be pickled. Its tensors, arrays and storages arrive on the same memory.

    `channel` is a `multiprocessing` connection or queue, or a Unix socket. The first send moves a private CPU storage
    into shared memory, with all its views. A private NumPy array cannot move, and is copied; see `share`.
    Raises Unsupported, and moves nothing, if a move would cut off a NumPy array, a mapped file or a DLPack export.
    """
    if _is_socket(channel):
        _core.check_peer(channel.fileno())
        items = to_items(value, _is_named(transport))
        with _lock_of(channel, _send_locks):
            _core.send_message(channel.fileno(), items, stream_of)
    elif hasattr(channel, "send_bytes"):
        if isinstance(channel, Connection) and not channel.writable:
            raise OSError("connection is read-only")
        message = pack(value, transport=transport)
        with _lock_of(channel, _send_locks):
            channel.send_bytes(message)
    elif isinstance(channel, Queue):
        channel.put(value, transport=transport)
    else:
        channel.put(pack(value, transport=transport))


def recv(channel: Any, timeout: float | None = None) -> Any:
    """The next value that was sent. As in all of `multiprocessing`, it is unpickled, so the sender must be trusted.

    Raises EOFError if the other end is closed, InputError if the message is malformed, and after `timeout` seconds
    TimeoutError, or `queue.Empty` for a queue. A socket's own timeout is the default.
    """
    timeout = _bounded(channel.gettimeout() if timeout is None and isinstance(channel, socket.socket) else timeout)
    if timeout is not None and isinstance(channel, SimpleQueue):
        raise _core.InputError("a SimpleQueue takes no timeout; use a sharing.Queue")
    if isinstance(channel, Queue):
        return channel.get(timeout=timeout)
    if not hasattr(channel, "fileno"):
        return unpack(channel.get() if timeout is None else channel.get(timeout=timeout))
    _tidy_at_exit(os.getpid())
    lock, start = _lock_of(channel, _receive_locks), time.monotonic()
    if not lock.acquire(timeout=-1 if timeout is None else max(timeout, 0)):
        raise TimeoutError(f"no message came in {timeout} seconds")
    try:
        if timeout is not None and not _is_ready(channel, start + timeout - time.monotonic()):
            raise TimeoutError(f"no message came in {timeout} seconds")
        if _is_socket(channel):
            items = _core.receive_message(channel.fileno(), stream_of)
        else:
            items = _core.unpack_message(channel.recv_bytes(), stream_of)
    finally:
        lock.release()
    return from_items(items)


def pack(value: object, *, transport: Transport = "descriptor") -> bytes:
    """Bytes for any channel, to be unpacked once. With descriptors, this process must live until then."""
    return _core.pack_message(to_items(value, _is_named(transport)), stream_of)


def unpack(message: bytes) -> Any:
    if not isinstance(message, bytes):
        raise _core.InputError(f"the message is not one of metatrace's, but a {type(message).__name__}")
    _tidy_at_exit(os.getpid())
    return from_items(_core.unpack_message(message, stream_of))


def share(value: T, *, transport: Transport = "descriptor") -> T:
    """`value` as a receiver would get it. A NumPy array in it is then in shared memory, where all see a write."""
    return unpack(pack(value, transport=transport))  # type: ignore[no-any-return]


def release_lent() -> int:
    """Lets go of the CUDA storages that their receivers have dropped, as each send does. Returns how many they hold.

    A process that has sent CUDA tensors must not exit before that is 0.
    """
    return _core.collect_lent()


class Queue:
    """A queue on a Unix socket, so that a message can be received after its sender has exited.

    `put` blocks while the socket is full, which it is after some hundred messages.
    """

    def __init__(self, context: Any = multiprocessing) -> None:
        self._reader, self._writer = context.Pipe()
        self._reading, self._writing = context.Lock(), context.Lock()

    def put(self, value: object, *, transport: Transport = "descriptor") -> None:
        items = to_items(value, _is_named(transport))
        with self._writing:
            _core.send_message(self._writer.fileno(), items, stream_of)

    def get(self, timeout: float | None = None) -> Any:
        """Raises `queue.Empty` after `timeout` seconds."""
        if not self._reading.acquire(timeout=_bounded(timeout)):
            raise Empty
        try:
            return recv(self._reader, timeout)
        except TimeoutError:
            raise Empty from None
        finally:
            self._reading.release()

    def empty(self) -> bool:
        return not _is_ready(self._reader, 0)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


def install() -> None:
    """Makes every `multiprocessing` queue, pipe and pool of this process send tensors this way, in place of PyTorch's.

    It covers PyTorch's tensors and parameters, meta tensors and graphs. Each is packed alone, so meta tensors lose
    their aliasing. Whatever PyTorch could send is still sent: by PyTorch if we cannot, and as a copy if a move would
    cut off a NumPy array, a mapped file or a DLPack export.
    """
    # A queue's own thread may pack the first message only after the process has begun to exit.
    _tidy_at_exit(os.getpid())
    _tidy_in_children()
    for cls in _core.MetaTensor, _core.FakeTensor, Graph:
        ForkingPickler.register(cls, lambda value: (unpack, (pack(value),)))
    # Importing PyTorch later would register its own reducers.
    if sys.modules.get("torch") or find_spec("torch"):
        from ._reducers import register

        register()


def _lock_of(channel: Any, locks: weakref.WeakKeyDictionary[Any, threading.Lock]) -> threading.Lock:
    """A channel of another class sees to its own locking."""
    lock = threading.Lock()
    return locks.setdefault(channel, lock) if isinstance(channel, Connection | socket.socket) else lock


def _is_named(transport: str) -> bool:
    if transport not in ("descriptor", "named"):
        raise _core.InputError(f"the transport must be 'descriptor' or 'named', not {transport!r}")
    _tidy_at_exit(os.getpid())
    return transport == "named"


def _bounded(timeout: float | None) -> float | None:
    return None if timeout is None or timeout > _LONGEST_WAIT_S else timeout


def _is_socket(channel: Any) -> bool:
    return isinstance(channel, Connection | socket.socket) and stat.S_ISSOCK(os.fstat(channel.fileno()).st_mode)


def _is_ready(channel: Any, timeout: float) -> bool:
    poller = select.poll()
    poller.register(channel, select.POLLIN)
    return bool(poller.poll(1000 * max(timeout, 0)))


@cache
def _tidy_at_exit(process: int) -> None:
    """multiprocessing runs it at the main process's exit too. The priority puts it after a queue's last write."""
    util.Finalize(None, _tidy, exitpriority=-10)


@cache
def _tidy_in_children() -> None:
    util.register_after_fork(_tidy, lambda _: _tidy_at_exit(os.getpid()))


def _tidy() -> None:
    target = getattr(multiprocessing.current_process(), "_target", None)
    # A DataLoader ends a worker only when it wants nothing more of it.
    try:
        if getattr(target, "__module__", None) != "torch.utils.data._utils.worker":
            _wait_until_unpacked()
    finally:
        _core.release_names()


def _wait_until_unpacked() -> None:
    left, quiet_ms = _core.wait_until_unpacked(0), 0
    while left and quiet_ms < _PATIENCE_MS:
        before, left = left, _core.wait_until_unpacked(_GLANCE_MS)
        quiet_ms = quiet_ms + _GLANCE_MS if left >= before else 0
