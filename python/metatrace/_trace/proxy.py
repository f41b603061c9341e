"""The tensors that a traced program holds."""

from __future__ import annotations

from typing import Any

import torch

from .._core import InputError, Unsupported, Value
from . import devices, private
from .locations import source_line

_DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}


class Proxy(torch.Tensor):
    """It has the sizes and the dtype of a value of the graph, and no storage."""

    _value: Value
    # Whether the graph takes it to require grad.
    _has_grad: bool

    __torch_function__ = private.no_function_override

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise InputError(f"{op} is given a traced tensor outside its trace, from a cache or on another thread")

    def as_subclass(self, cls: type) -> Any:
        """No mode sees this call."""
        if cls is not torch.Tensor:
            raise Unsupported(f"{source_line()}: a traced tensor cannot become a {cls.__name__}")
        return torch.ops.aten.alias.default(self)

    def __repr__(self) -> str:
        return f"traced({repr(self._value.tensor).removeprefix('<MetaTensor ').removesuffix('>')})"

    def __format__(self, spec: str) -> str:
        return repr(self)


private.allow_in_foreach(Proxy)


def wrap(value: Value, is_frozen: bool = False) -> Proxy:
    """A frozen one has the example's sizes, with guards that say so."""
    sizes, strides, offset, dtype, device, is_conj, is_neg = value.fields()
    if is_frozen:
        sizes, strides, offset = tuple(map(int, sizes)), tuple(map(int, value.strides(False))), int(offset)
    proxy: Proxy = private.make_wrapper(Proxy, sizes, strides, offset, _DTYPES[dtype], devices.stand_in(device))
    if is_conj or is_neg:
        private.set_flags(proxy, is_conj, is_neg)
    proxy._value = value
    proxy._has_grad = value.requires_grad
    return proxy


def refresh(proxy: Proxy, is_frozen: bool = False) -> None:
    """Gives PyTorch the sizes that its value has now."""
    with torch.inference_mode(proxy.is_inference()):
        proxy.data = wrap(proxy._value, is_frozen)


def tensors_in(args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """Among an operator's arguments, which nest one list deep at most."""
    tensors = []
    for arg in (*args, *kwargs.values()):
        if isinstance(arg, torch.Tensor):
            tensors.append(arg)
        elif isinstance(arg, list | tuple):
            tensors += [item for item in arg if isinstance(item, torch.Tensor)]
    return tensors


def is_on_cuda(tensor: torch.Tensor) -> bool:
    return bool(devices.target_of(tensor.device).type == "cuda")
