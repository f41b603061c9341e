"""Optimizers as they are after their first step, when their state exists."""

from __future__ import annotations

from typing import Any

import torch

_KINDS: dict[str, tuple[Any, dict[str, Any]]] = {
    "sgd": (torch.optim.SGD, {}),
    "sgd-momentum": (torch.optim.SGD, {"momentum": 0.9}),
    "adam": (torch.optim.Adam, {}),
    "adamw": (torch.optim.AdamW, {}),
    "adamw-fused": (torch.optim.AdamW, {}),
}


def warmed(name: str, module: torch.nn.Module, trained: set[str], device: torch.device) -> torch.optim.Optimizer:
    """`trained` names the parameters that get a gradient, since only those get state."""
    parameters = [parameter for path, parameter in module.named_parameters() if path in trained]
    kind, options = _KINDS[name]
    optimizer: torch.optim.Optimizer = kind(parameters, **options, foreach=False)
    for parameter in parameters:
        parameter.grad = torch.empty_like(parameter)
    optimizer.step()
    optimizer.zero_grad()
    # Off the CPU PyTorch steps all parameters at once, which takes temporaries as large as they are.
    for group in optimizer.param_groups:
        group.update({"fused": True} if name.endswith("-fused") else {"foreach": device.type != "cpu"})
    return optimizer
