"""What a replica inherits from its caller, and what it reports."""

from __future__ import annotations

import contextlib
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from .. import _core
from .._trace import is_trace

Autocast = dict[str, tuple[bool, torch.dtype]]


def _first_device(value: Any) -> torch.device | None:
    if isinstance(value, torch.Tensor | _core.MetaTensor):
        return torch.device(value.device)
    parts = value.items() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return next(filter(None, map(_first_device, parts)), None)


def _autocast_state(kinds: Sequence[str]) -> Autocast:
    return {kind: (torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)) for kind in kinds}


def _set_autocast(state: Autocast, is_caching: bool) -> None:
    for kind, (is_enabled, dtype) in state.items():
        torch.set_autocast_enabled(kind, is_enabled)
        torch.set_autocast_dtype(kind, dtype)
    torch.set_autocast_cache_enabled(is_caching)


class _CurrentFakeDevice(torch.overrides.TorchFunctionMode):
    """A bare `cuda` means the replica's device, which a `FakeTensorMode` cannot make current if it does not exist."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def _indexed(self, given: Any) -> Any:
        is_bare = isinstance(given, str | torch.device) and str(given) == self._device.type
        return self._device if is_bare else given

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {name: self._indexed(value) if name == "device" else value for name, value in (kwargs or {}).items()}
        if function in (torch.Tensor.to, torch.Tensor.cuda):
            args = tuple(map(self._indexed, args))
        if function is torch.Tensor.cuda and len(args) == 1 and kwargs.get("device") is None:
            kwargs["device"] = self._indexed("cuda")
        return function(*args, **kwargs)


class _Caller:
    """The calling thread's modes and devices."""

    def __init__(self) -> None:
        modes = _get_current_dispatch_mode_stack()
        self.is_traced = any(map(is_trace, modes))
        self.is_fake = self.is_traced or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        self.accelerator = None if self.is_fake else torch.accelerator.current_accelerator(check_available=True)
        self._is_grad_enabled = torch.is_grad_enabled()
        self._is_inference = torch.is_inference_mode_enabled()
        self._autocast = _autocast_state(["cpu", "cuda", *([self.accelerator.type] if self.accelerator else [])])
        self._is_caching = torch.is_autocast_cache_enabled()
        self._thread, self._thread_count = threading.get_ident(), torch.get_num_threads()

    def device_for(self, given: Any, arguments: Any) -> torch.device | None:
        kind = self.accelerator.type if self.accelerator else "cuda"
        if given is None and not self.accelerator:
            return _first_device(arguments)
        if isinstance(given, int) and given < 0:
            return torch.device("cpu")
        device = torch.device(kind, given) if isinstance(given, int) else torch.device(given or kind)
        is_open = self.accelerator and device.type == kind and device.index is None
        return torch.device(kind, torch.accelerator.current_device_index()) if is_open else device

    def stream_on(self, device: torch.device | None) -> torch.Stream | None:
        """None for a device that is only a name on this machine."""
        is_real = self.accelerator and device and device.type == self.accelerator.type
        return torch.accelerator.current_stream(device) if is_real else None

    @contextlib.contextmanager
    def inherited(self, device: torch.device, stream: torch.Stream | None) -> Iterator[None]:
        """Afterwards the thread's modes are as before, whatever the replica did to them."""
        own = _autocast_state(list(self._autocast)), torch.is_autocast_cache_enabled()
        with contextlib.ExitStack() as stack:
            if self.is_traced:
                from .._trace import devices

                stack.enter_context(devices.current(devices.normalised(device)))
            elif self.is_fake:
                stack.enter_context(_CurrentFakeDevice(device))
            elif threading.get_ident() != self._thread:
                stack.callback(_clear_worker)
                if torch.get_num_threads() != self._thread_count:
                    torch.set_num_threads(self._thread_count)
            if stream is not None:
                stack.enter_context(torch.accelerator.device_index(device.index))
                stack.enter_context(stream)
            stack.enter_context(torch.inference_mode(self._is_inference))
            stack.enter_context(torch.set_grad_enabled(self._is_grad_enabled))
            stack.callback(_set_autocast, *own)
            _set_autocast(self._autocast, self._is_caching)
            if any(is_enabled for is_enabled, _ in self._autocast.values()):
                torch.autocast_increment_nesting()
                stack.callback(_leave_autocast)
            yield


def _clear_worker() -> None:
    """Its next replica must find it as a new thread would be: with no default device, mode or hook."""
    while torch._C._len_torch_function_stack():
        torch._C._pop_torch_function_stack()
    while torch._C._len_torch_dispatch_stack():
        torch._C._pop_torch_dispatch_stack(None)
    while torch._C._autograd._top_saved_tensors_default_hooks(True):
        torch._C._autograd._pop_saved_tensors_default_hooks()


def _leave_autocast() -> None:
    """A worker's casts of weights would be stale at its next call."""
    if torch.autocast_decrement_nesting() == 0:
        torch.clear_autocast_cache()


class _Running:
    """The threads that are in a replica's own code."""

    # A process that exits while a thread is in one of PyTorch's kernels may abort.
    _SECONDS_TO_WAIT = 0.25

    def __init__(self) -> None:
        self._threads: set[int] = set()
        self._is_interrupted = False

    def call(self, module: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        thread = threading.get_ident()
        try:
            self._threads.add(thread)
            if self._is_interrupted:
                raise KeyboardInterrupt
            return module(*args, **kwargs)
        finally:
            self._threads.discard(thread)

    def interrupt(self) -> None:
        """Each gets KeyboardInterrupt at its next line of Python."""
        self._is_interrupted = True
        self._threads.discard(threading.get_ident())
        _core.interrupt_threads(self._threads)
        deadline = time.monotonic() + self._SECONDS_TO_WAIT
        while self._threads and time.monotonic() < deadline:
            time.sleep(0.005)


def _first_of(failures: list[tuple[int, torch.device | None, BaseException]]) -> BaseException:
    """It is the replica's own exception, so it keeps its type and its traceback."""
    places = [f"replica {replica}" + (f" on {device}" if device else "") for replica, device, _ in failures]
    errors = [error for _, _, error in failures]
    for replica, device, error in reversed(failures):
        vars(error).update(replica=replica, device=device)
    first = errors[0]
    vars(first)["failures"] = errors
    is_plain = type(first).__str__ is BaseException.__str__ and not isinstance(first, SystemExit)
    if is_plain and list(map(type, first.args)) == [str]:
        first.args = (f"{first} (in {places[0]})",)
    else:
        first.add_note(f"in {places[0]}")
    for place, error in zip(places[1:], errors[1:], strict=True):
        first.add_note(f"{place} failed too: {traceback.format_exception_only(error)[0].strip()}")
    return first


def run(
    modules: Sequence[Callable[..., Any]],
    inputs: Sequence[Any],
    keywords: Sequence[Mapping[str, Any]],
    given_devices: Sequence[Any],
) -> list[Any]:
    caller = _Caller()
    devices = [caller.device_for(*pair) for pair in zip(given_devices, inputs, strict=True)]
    streams = list(map(caller.stream_on, devices))
    results: list[Any] = [None] * len(modules)
    errors: dict[int, BaseException] = {}
    running = _Running()

    def run_one(replica: int) -> None:
        arguments, device = inputs[replica], devices[replica]
        try:
            if device is None:
                raise _core.InputError("no device was given, no accelerator is current, and the input holds no tensor")
            with caller.inherited(device, streams[replica]):
                arguments = arguments if isinstance(arguments, list | tuple) else (arguments,)
                results[replica] = running.call(modules[replica], arguments, keywords[replica])
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and caller.is_fake:
                raise
            errors[replica] = error

    if caller.is_fake:
        # Neither mode can serve several threads.
        for replica in range(len(modules)):
            run_one(replica)
    else:
        try:
            _core.run_replicas(len(modules), run_one)
        except BaseException:
            running.interrupt()
            raise
    if errors:
        raise _first_of([(replica, devices[replica], errors.pop(replica)) for replica in sorted(errors)])
    return results
