"""What a program tells CUDA's allocator and asks of it. The answers need the allocator to follow the trace."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from .._core import Target
from . import devices, private
from .session import Session


def _readable(count: int) -> str:
    """As PyTorch's message has it."""
    units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")]
    return next((f"{count / size:.2f} {unit}" for size, unit in units if count > size), f"{count} bytes")


class _Statistics(dict[str, int]):
    def __missing__(self, key: str) -> NoReturn:
        raise KeyError(f"{key} is not among the allocator's statistics that are modelled: {', '.join(self)}")


class Allocator:
    def __init__(self, session: Session) -> None:
        self.is_following = False
        self.failures = 0
        self._session = session

    @property
    def target(self) -> Target:
        return self._session.recorder.target

    @property
    def has_started(self) -> bool:
        return self._session.recorder.has_allocated

    def follow(self) -> None:
        """Before the first call. From then on, a call that passes the budget raises `torch.OutOfMemoryError`."""
        self._session.recorder.follow_allocator(self._run_out)
        self.is_following = True

    def tell(self, name: str, *args: Any) -> None:
        if not self._session.is_previewing:
            with private.functions_off():
                self._session.call(f"metatrace.{name}.default", args, {})

    def _run_out(
        self, requested: int, allocated: int, reserved: int, calls: int, is_bound: bool, steps: list[str]
    ) -> NoReturn:
        self.tell("out_of_memory", calls)
        self.failures += 1
        budget, remarks = self.target.budget, self._session.remarks
        remarks.assume(f"the allocation fails, as it does with a budget of {_readable(budget)}")
        if is_bound or remarks.has_overcounted:
            remarks.inexact("what follows the failure", "a real run may need less, and not fail")
        for step in filter(private.has_python_kernel, steps):
            remarks.inexact("what follows the failure", f"the error may keep the operands of a {step} inside the call")
        raise torch.OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {_readable(requested)}. The budget is {_readable(budget)}, of which"
            f" {_readable(budget - reserved)} is free. {_readable(allocated)} is allocated by PyTorch, and"
            f" {_readable(reserved - allocated)} is reserved by PyTorch but unallocated."
        )

    def why_unknown(self) -> str:
        """Why a real run may have other figures so far, or nothing."""
        inexact = self._session.remarks.first_inexact
        return (
            f"they leave out the temporaries of {inexact}"
            if inexact
            else self._session.recorder.why_statistics_unknown()
        )

    def statistics(self, name: str, device: Any = None) -> dict[str, int]:
        recorder = self._session.recorder
        if not self.is_following:
            self._session.remarks.refuse(
                f"torch.cuda.{name} is not known while the program runs: ask the graph's memory(), or use metatrace run"
            )
        found = _Statistics(recorder.statistics(_device(device).index))
        if why := self.why_unknown():
            warnings.warn(f"the figures of torch.cuda.{name} may be wrong: {why}", stacklevel=1)
        # Streams keep up with the host, so no block waits for one.
        found.update({f"active_bytes.all.{part}": found[f"allocated_bytes.all.{part}"] for part in ("current", "peak")})
        return found

    def total_bytes(self) -> int:
        """A budget that the user has named stands for a GPU of that size."""
        target = self.target
        return target.usable_bytes if target.budget == Target(target.gpu).budget else target.budget

    def _free_and_total(self, device: Any = None) -> tuple[int, int]:
        reserved = self.statistics("mem_get_info", device)["reserved_bytes.all.current"]
        return self.target.budget - reserved, self.total_bytes()

    def _summary(self, device: Any = None, abbreviated: bool = False) -> str:
        return "\n".join(f"{key}: {value}" for key, value in self.statistics("memory_summary", device).items())

    def _limit(self, fraction: float, device: Any = None) -> None:
        if self.has_started:
            self._session.remarks.refuse("a memory fraction that is set after the first allocation is not modelled")
        self._session.recorder.target = self.target.with_memory(fraction=fraction)


def _device(device: Any) -> torch.device:
    return devices.normalised("cuda" if device is None else device)


def _figure(name: str, key: str) -> Callable[..., int]:
    return lambda allocator, device=None: allocator.statistics(name, device)[key]


_FIGURES = {
    "memory_allocated": "allocated_bytes.all.current",
    "max_memory_allocated": "allocated_bytes.all.peak",
    "memory_reserved": "reserved_bytes.all.current",
    "max_memory_reserved": "reserved_bytes.all.peak",
}
# By the function's name in `torch.cuda`. Each takes the `Allocator`, and then the call's arguments.
ANSWERS: dict[str, Callable[..., Any]] = {
    **{name: _figure(name, key) for name, key in _FIGURES.items()},
    **dict.fromkeys(
        ("reset_peak_memory_stats", "reset_max_memory_allocated"),
        lambda allocator, device=None: allocator.tell("reset_peaks", _device(device)),
    ),
    "memory_stats": lambda allocator, device=None: allocator.statistics("memory_stats", device),
    "memory_summary": Allocator._summary,
    "mem_get_info": Allocator._free_and_total,
    "empty_cache": lambda allocator: allocator.tell("empty_cache"),
    "synchronize": lambda allocator, device=None: allocator.tell("synchronize"),
    "set_per_process_memory_fraction": Allocator._limit,
}
