"""One steady-state step of a model that has no weights, for `python -m metatrace trace`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._core import InputError, parse_device
from .._graph import Graph, running_target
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


def _checked(module: torch.nn.Module, given: arguments.Arguments) -> arguments.Arguments:
    signature = inspect.signature(module.forward)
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
    examples: Sequence[str],
    *,
    optimizer: str,
    dtype: str | None,
    autocast: str | None,
    checkpointing: bool,
    device: str,
    gpu: str | None,
    release: str | None,
) -> Graph:
    device = parse_device(device)
    if not re.fullmatch(r"cpu|cuda(:[0-9]{1,2})?", device):
        raise InputError(f"{device!r} is no device that a step can be traced for: cpu, cuda or cuda:N")
    place, target = torch.device(device), running_target(gpu, release)
    built = models.build(name, getattr(torch, dtype) if dtype else None)
    model = built.module.train(optimizer != "none")
    given = _checked(model, arguments.parse(inputs or built.usual_inputs, examples, built.longest))
    if checkpointing:
        models.enable_checkpointing(model)
    options, labels = built.training_options, built.labels

    def traced(step: Callable[..., Any]) -> Graph:
        return trace(
            step, (), given.values, dynamic_shapes=given.dynamic_shapes, device=place, gpu=gpu, torch=target.torch
        )

    def forward(**tensors: Any) -> Any:
        with (
            torch.set_grad_enabled(optimizer != "none"),
            torch.autocast(place.type, getattr(torch, autocast or "bfloat16"), bool(autocast)),
        ):
            return model(**tensors)

    if optimizer == "none":
        return traced(forward)

    def backward(tensors: dict[str, Any]) -> Any:
        loss = _loss_of(forward(**({"labels": tensors[labels]} if labels in tensors else {}) | tensors | options))
        loss.backward()
        return loss

    trained: set[str] = set()

    def find_trained(**tensors: Any) -> None:
        backward(tensors)
        trained.update(path for path, parameter in model.named_parameters() if parameter.grad is not None)

    traced(find_trained)
    stepper = optimizers.warmed(optimizer, model, trained, place)

    def step(**tensors: Any) -> Any:
        loss = backward(tensors)
        stepper.step()
        model.zero_grad()
        return loss

    return traced(step)
