"""The modules and the optimizers that a program uses: their paths, and their tensors as inputs of the graph."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from . import private
from .inputs import Inputs
from .state import is_tensor_type


class Weights:
    """It puts proxies in the places of parameters, so whatever it is given must be in a snapshot."""

    def __init__(self, inputs: Inputs) -> None:
        self.paths: weakref.WeakKeyDictionary[torch.nn.Module, str] = weakref.WeakKeyDictionary()
        self._inputs = inputs
        self._targets: dict[int, str] = {}
        self._all_targets: dict[int, list[str]] = {}
        self._optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()

    def add_module(self, root: torch.nn.Module, prefix: str) -> None:
        modules, seen = [], set()
        for path, module in root.named_modules(prefix=prefix, remove_duplicate=False):
            for slots in private.weight_slots(module).values():
                for name, tensor in slots.items():
                    self._all_targets.setdefault(id(tensor), []).append(f"{path}.{name}".lstrip("."))
            if module not in seen and module not in self.paths:
                seen.add(module)
                modules.append((path, module))
        for path, module in modules:
            self.paths[module] = path
            slots, buffers = private.weight_slots(module).values()
            for name, parameter in list(slots.items()):
                # A subclass may have methods that the module needs. The function mode swaps it call by call.
                is_added = self._add(parameter, "parameter", path, name)
                if is_added and (type(parameter) is torch.nn.Parameter or private.inner_tensors(parameter)):
                    slots[name] = self._inputs.traced(parameter)
            for name, buffer in list(buffers.items()):
                self._add(buffer, "buffer", path, name, is_persistent=private.is_persistent(module, name))
        for path, module in modules:
            if not any(map(is_tensor_type, set(map(type, vars(module).values())))):
                continue
            for name, attribute in list(vars(module).items()):
                self._add(attribute, "constant", path, name, is_moved=False)
        self._all_targets.clear()

    def add_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        if optimizer in self._optimizers:
            return
        self._optimizers.add(optimizer)
        for group in optimizer.param_groups:
            steps_on_device = bool(group.get("fused") or group.get("capturable"))
            for index, parameter in enumerate(group["params"]):
                group["params"][index] = proxy = self._inputs.traced(parameter)
                if proxy is not parameter and parameter in optimizer.state:
                    optimizer.state[proxy] = optimizer.state.pop(parameter)
                    self._add_state(optimizer.state[proxy], self._targets.get(id(proxy), ""), steps_on_device)

    def _add_state(self, state: dict[str, Any], target: str, steps_on_device: bool) -> None:
        for name, tensor in state.items():
            if not self._is_new(tensor):
                continue
            # Optimizers compute with their counters in Python, and keep them on the CPU for that.
            is_counter = tensor.dim() == 0 and tensor.is_cpu and not steps_on_device
            with private.dispatch_off():
                elements = [tensor.item()] if is_counter else []
            path = f"{target}.{name}".lstrip(".")
            state[name] = self._inputs.add(tensor, "optimizer_state", path, is_moved=not is_counter, elements=elements)

    def _is_new(self, tensor: Any) -> bool:
        return isinstance(tensor, torch.Tensor) and self._inputs.find(tensor) is None

    def _add(self, tensor: Any, kind: str, path: str, name: str, **options: Any) -> bool:
        if self._is_new(tensor):
            target = f"{path}.{name}".lstrip(".")
            others = [other for other in self._all_targets.pop(id(tensor), ()) if other != target]
            self._targets[id(self._inputs.add(tensor, kind, target, other_targets=others, **options))] = target
        return tensor is not None
