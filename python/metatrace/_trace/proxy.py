"""The tensors that a traced program holds."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

import torch

from .._core import InputError, MetaTensor, Unsupported, Value
from . import devices, private
from .locations import callers, source_line


class _Example(int):
    """A size after its trace, when no guard can be recorded. It has the example's value, and prints as its formula."""

    formula: Any

    def __repr__(self) -> str:
        return str(self.formula)


def examples_in(formula: Any) -> dict[str, int | None]:
    """Of its symbols. One that depends on data has none."""
    symbols = formula.env.symbols if hasattr(formula, "env") else {}
    return {name: symbols[name].example for name in re.findall(r"\w+", str(formula)) if name in symbols}


def at_example(size: Any) -> Any:
    """One that depends on data stays a formula."""
    if isinstance(size, int):
        return size
    if None in (examples := examples_in(size)).values():
        return size
    example = _Example(size.evaluate(**examples))
    example.formula = size
    return example


def plain_class(proxy: Proxy) -> type:
    """What it would be in eager."""
    return torch.nn.Parameter if private.is_marked_parameter(proxy) else torch.Tensor  # type: ignore[no-any-return]


class Proxy(torch.Tensor):
    """It has the sizes and the dtype of a value of the graph, and no storage."""

    _value: Value
    # Whether the graph takes it to require grad.
    _has_grad: bool
    _is_pinned = False
    # It is a copy at the example's sizes, and may be a view at others.
    _may_be_view = False

    __torch_function__ = private.no_function_override

    __class__ = property(partial(callers.apparent_class, plain_class), vars(object)["__class__"].__set__)

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(kind is not cls for kind in types):
            return NotImplemented  # A subclass that wraps proxies has its turn.
        if private.current_owner():
            raise Unsupported(
                f"{source_line()}: PyTorch hides {op} from the trace here, as when a tensor changes its class"
            )
        raise InputError(f"{op} is given a traced tensor outside its trace, from a cache or on another thread")

    # The function mode answers these while the trace is open.

    @property
    def device(self) -> Any:
        device = super().device
        return device if self._value.is_open else devices.target_of(device)

    @property
    def is_cuda(self) -> bool:
        return is_on_cuda(self)

    @property
    def is_cpu(self) -> Any:
        return super().is_cpu if self._value.is_open else self.device.type == "cpu"

    @property
    def shape(self) -> Any:
        if self._value.is_open or all(isinstance(size, int) for size in self._value.tensor.sizes):
            with private.functions_off():
                return super().shape
        return tuple(map(at_example, self._value.tensor.sizes))

    def size(self, *args: Any, **kwargs: Any) -> Any:
        if self._value.is_open:
            with private.functions_off():
                return super().size(*args, **kwargs)
        dim = args[0] if args else kwargs.get("dim")
        return self.shape if dim is None else self.shape[dim]

    def stride(self, dim: int | None = None) -> Any:
        if self._value.is_open:
            return super().stride() if dim is None else super().stride(dim)
        strides = tuple(map(at_example, self._value.tensor.strides))
        return strides if dim is None else strides[dim]

    def storage_offset(self) -> Any:
        return super().storage_offset() if self._value.is_open else at_example(self._value.tensor.offset)

    def numel(self) -> Any:
        return super().numel() if self._value.is_open else at_example(self._value.tensor.numel)

    @property
    def nbytes(self) -> Any:
        return super().nbytes if self._value.is_open else at_example(self._value.tensor.numel * self.itemsize)

    def as_subclass(self, cls: type) -> Any:
        """No mode sees this call."""
        if cls is not torch.Tensor:
            raise Unsupported(f"{source_line()}: a traced tensor cannot become a {cls.__name__}")
        return torch.ops.aten.alias.default(self)

    def __repr__(self) -> str:
        return super().__repr__() if self._value.is_open and private.is_function_mode_on() else describe(self)

    def __format__(self, spec: str) -> str:
        return super().__format__(spec) if self._value.is_open and private.is_function_mode_on() else describe(self)


def describe(proxy: Proxy) -> str:
    return f"traced({repr(proxy._value.tensor).removeprefix('<MetaTensor ').removesuffix('>')})"


private.allow_in_foreach(Proxy)


# By the number that `Value.fields` gives: the dtype, the device, and the conj and neg flags if either is set.
_kinds: dict[int, tuple[torch.dtype, torch.device, tuple[bool, bool] | None]] = {}


def _add_kind(kind: int, tensor: MetaTensor) -> Any:
    if not isinstance(dtype := getattr(torch, tensor.dtype, None), torch.dtype):
        raise InputError(f"{source_line()}: the target's PyTorch gives a {tensor.dtype} tensor, which this one lacks")
    flags = (tensor.conj, tensor.neg) if tensor.conj or tensor.neg else None
    return _kinds.setdefault(kind, (dtype, devices.stand_in(tensor.device), flags))


def wrap(value: Value, is_frozen: bool = False) -> Proxy:
    """A frozen one has the example's sizes, with guards that say so."""
    sizes, strides, offset, kind, requires_grad = value.fields()
    dtype, device, flags = _kinds.get(kind) or _add_kind(kind, value.tensor)
    if is_frozen:
        sizes, strides, offset = tuple(map(int, sizes)), tuple(map(int, value.strides(False))), int(offset)
    proxy: Proxy = private.make_wrapper(Proxy, sizes, strides, offset, dtype, device)
    if flags:
        private.set_flags(proxy, *flags)
    proxy._value = value
    proxy._has_grad = requires_grad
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


def is_subclass(tensor: torch.Tensor) -> bool:
    """Whether it has operators of its own, other than ours."""
    return type(tensor) is not Proxy and private.has_own_operators(tensor)


def is_on_cuda(tensor: torch.Tensor) -> bool:
    return bool(devices.target_of(tensor.device).type == "cuda")
