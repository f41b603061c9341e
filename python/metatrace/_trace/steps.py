"""Makes a composite call as the steps that its definition gives, through PyTorch's operators, so that autograd sees
them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .._core import AttentionSettings, Slot
from .._rules import as_returned, grouped
from . import devices, private
from .session import Session
from .signature import signature_of

# The lower-precision dtype of each device type whose autocast is on.
Casting = Mapping[str, torch.dtype]
# Gets a tensor and a function that casts it, and returns the cast, which it may have kept from an earlier call.
CastCache = Callable[[torch.Tensor, Callable[[], torch.Tensor]], torch.Tensor]


class _Step(NamedTuple):
    op: str
    args: list[Any]
    kwargs: dict[str, Any]
    results: list[Any]
    # The slots of the tensors that eager frees after it.
    frees: list[int]
    is_grad_enabled: bool
    casting: Casting
    is_cached_cast: bool


def attention_settings() -> AttentionSettings:
    """Those that the program has now."""
    backends = torch.backends.cuda
    enabled = [
        backends.math_sdp_enabled(),
        backends.flash_sdp_enabled(),
        backends.mem_efficient_sdp_enabled(),
        backends.cudnn_sdp_enabled(),
    ]
    return AttentionSettings(enabled, private.attention_priority(), not backends.fp16_bf16_reduction_math_sdp_allowed())


def replay(
    session: Session,
    op: private.Operator,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    casting: Casting | None = None,
    cast_cache: CastCache | None = None,
) -> Any:
    """Returns what the operator does, or NotImplemented if the call is one kernel.

    With `casting`, which must be how PyTorch's autocast is set, the steps include autocast's. Each then runs with
    autocast as eager has it for that step.
    """
    casting = casting or {}
    signature = signature_of(op)
    cpu, cuda = (str(casting[kind]) if kind in casting else None for kind in ("cpu", "cuda"))
    caches = torch.is_autocast_cache_enabled() and not torch.is_inference_mode_enabled()
    session.place()
    found = session.recorder.steps(
        signature.name, tuple(args), kwargs, cpu, cuda, caches, attention_settings(), devices.constant
    )
    if found is None:
        return NotImplemented
    tensors, steps, results = found
    for step in map(_Step._make, steps):
        with _modes_of(step, casting):
            _make(step, tensors, cast_cache)
        for slot in step.frees:
            del tensors[slot]
    return as_returned(grouped(_filled(results, tensors), signature.is_list))


def _make(step: _Step, tensors: dict[int, Any], cast_cache: CastCache | None) -> None:
    """Leaves the results in `tensors` and nowhere else, so that deleting them there drops them."""
    args = _filled(step.args, tensors)

    def call() -> Any:
        return private.operator_named(step.op)(
            *args, **{name: _filled(value, tensors) for name, value in step.kwargs.items()}
        )

    made = cast_cache(args[0], call) if step.is_cached_cast and cast_cache else call()
    for result, value in zip(step.results, _flat(made), strict=False):
        if type(result) is Slot:
            tensors[result.index] = value


def _filled(arg: Any, tensors: dict[int, Any]) -> Any:
    if type(arg) is list:
        return [_filled(item, tensors) for item in arg]
    return tensors[arg.index] if type(arg) is Slot else arg


def _flat(result: Any) -> list[Any]:
    return [leaf for item in result for leaf in _flat(item)] if isinstance(result, tuple | list) else [result]


@contextlib.contextmanager
def _modes_of(step: _Step, casting: Casting) -> Iterator[None]:
    switched_off = casting.keys() - step.casting.keys()
    for kind in switched_off:
        torch.set_autocast_enabled(kind, False)
    try:
        with torch.set_grad_enabled(step.is_grad_enabled):
            yield
    finally:
        for kind in switched_off:
            torch.set_autocast_enabled(kind, True)
