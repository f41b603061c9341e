"""One steady-state step of a model that has no weights, for `python -m metatrace trace`."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch

from .._core import InputError
from .._graph import Graph
from .._trace import trace
from . import arguments, models, optimizers


def _loss_of(result: Any) -> Any:
    """The model's own, or else the mean of its first output."""
    if isinstance(result, dict | tuple | list):
        items = [item for item in (result.values() if isinstance(result, dict) else result) if item is not None]
        return _loss_of(result["loss"] if isinstance(result, dict) and "loss" in result else items[0])
    if not isinstance(result, torch.Tensor) or not result.requires_grad:
        raise InputError("the model's first output is no tensor that requires grad, so there is nothing to train")
    return result if result.dim() == 0 else result.float().mean()


def _checked(module: torch.nn.Module, descriptions: Sequence[str]) -> arguments.Arguments:
    given, signature = arguments.parse(descriptions), inspect.signature(module.forward)
    try:
        signature.bind(**given.values)
    except TypeError as error:
        raise InputError(f"{error}; --input must describe the arguments of forward{signature}") from None
    if not given.values:
        raise InputError("describe the model's arguments with --input, such as x=float32[batch,3,224,224]")
    return given


def trace_step(
    name: str,
    inputs: Sequence[str],
    *,
    optimizer: str,
    dtype: str | None,
    autocast: str | None,
    checkpointing: bool,
    device: str,
) -> Graph:
    try:
        target = torch.device(device)
    except RuntimeError:
        raise InputError(f"{device!r} is no device, such as cuda") from None
    built = models.build(name, getattr(torch, dtype) if dtype else None)
    model = built.module.train(optimizer != "none")
    given = _checked(model, inputs or built.usual_inputs)
    if checkpointing:
        models.enable_checkpointing(model)
    stepper = None if optimizer == "none" else optimizers.warmed(optimizer, model, target)
    options, labels = built.training_options, built.labels

    def step(**tensors: Any) -> Any:
        if stepper and labels in tensors:
            tensors.setdefault("labels", tensors[labels])
        with (
            torch.set_grad_enabled(bool(stepper)),
            torch.autocast(target.type, getattr(torch, autocast or "bfloat16"), bool(autocast)),
        ):
            if not stepper:
                return model(**tensors)
            loss = _loss_of(model(**tensors, **options))
        loss.backward()
        stepper.step()
        stepper.zero_grad()
        return loss

    return trace(step, (), given.values, dynamic_shapes=given.dynamic_shapes, device=target)
