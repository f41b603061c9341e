"""The real tensors that a program uses, and the inputs of the graph that stand for them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch

from .._core import InputError, Recorder, Unsupported, Value
from .._literals import literal
from . import devices, private
from .locations import source_line
from .proxy import Proxy, wrap

_QUANTIZED = frozenset((torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4))


def check_strided(option: Any) -> None:
    """Refuses the layout or the dtype of a sparse, nested or quantized tensor."""
    is_layout = isinstance(option, torch.layout)
    if (is_layout and option != torch.strided) or (isinstance(option, torch.dtype) and option in _QUANTIZED):
        raise Unsupported(f"{source_line()}: the program makes a {option} tensor, and only plain ones can be traced")


def _check_plain(real: torch.Tensor, name: str) -> None:
    if private.is_transformed(real):
        raise Unsupported(f"{source_line()}: a trace cannot follow vmap, grad or another transform of torch.func")
    if torch.nn.parameter.is_lazy(real):
        raise InputError(f"{name} has no sizes yet: run its lazy module once before tracing it")
    if real.layout != torch.strided or real.is_nested or real.is_quantized:
        raise Unsupported(f"{name} is sparse, nested or quantized, and only strided tensors can be traced")
    if type(real).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ and not private.is_fake(real):
        raise Unsupported(f"{name} is a {type(real).__name__}, whose own operators a trace cannot follow")


class _Computed(torch.autograd.Function):
    """Makes an input no leaf. What computed it lies outside the trace, so the backward pass ends here."""

    @staticmethod
    def forward(context: Any, leaf: Proxy) -> Proxy:
        return wrap(leaf._value)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> None:
        return None


class Inputs:
    def __init__(self, recorder: Recorder) -> None:
        # By the id of the real tensor.
        self.proxies: dict[int, Proxy] = {}
        # Where the weights and the arguments count as being, if the user says so.
        self.device: torch.device | None = None
        # The device that `meta` stands for.
        self.meta_device = torch.device("cpu")
        self._recorder = recorder
        self._storages: dict[int, int] = {}
        # No id may be used again. An input outlives the program, but for a gradient, which `zero_grad` frees.
        self._kept: list[tuple[torch.Tensor, Value | None]] = []

    def close(self) -> None:
        self.proxies.clear()
        self._kept.clear()

    def resolve(self, device: torch.device) -> torch.device:
        return self.meta_device if device.type == "meta" else devices.normalised(device)

    def proxy(self, tensor: torch.Tensor) -> Proxy:
        """A real tensor that nothing has announced becomes a constant."""
        if type(tensor) is Proxy:
            return tensor
        proxy = self.proxies.get(id(tensor))
        if proxy is None:
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            with private.functions_off():
                proxy = self.add(tensor, "parameter" if is_parameter else "constant", "", is_moved=is_parameter)
        return proxy

    def add(
        self,
        real: torch.Tensor,
        kind: str,
        target: str,
        sizes: Sequence[Any] | None = None,
        *,
        is_moved: bool = True,
        elements: Sequence[Any] = (),
        is_persistent: bool = True,
        other_targets: Sequence[str] = (),
    ) -> Proxy:
        """Declares an input, and its gradient if it has one. `is_moved` says whether `device` applies to it."""
        _check_plain(real, target or f"a {kind} of the program")
        prefix = {"user": "", "parameter": "p_", "buffer": "b_", "constant": "c_", "gradient": "g_"}.get(kind, "o_")
        stem = re.sub(r"\W", "_", prefix + target, flags=re.ASCII) if target else kind
        device = self.device if is_moved and self.device else self.resolve(real.device)
        value = self._recorder.add_input(
            stem,
            kind,
            target,
            tuple(real.shape if sizes is None else sizes),
            real.stride(),
            real.storage_offset(),
            literal(real.dtype),
            literal(device),
            real.is_conj(),
            real.is_neg(),
            real.requires_grad,
            self._storages.setdefault(private.storage_identity(real), len(self._storages)),
            real.untyped_storage().nbytes() if sizes is None else 0,
            list(elements),
            is_persistent,
            other_targets,
        )
        self._kept.append((real, None if kind == "gradient" else value))
        with torch.inference_mode(real.is_inference()):
            proxy = wrap(value)
            proxy.requires_grad = real.requires_grad
            if real.requires_grad and not real.is_leaf:
                proxy = _Computed.apply(proxy)
        proxy.__dict__.update(real.__dict__ | proxy.__dict__)
        if isinstance(real, torch.nn.Parameter):
            private.mark_parameter(proxy)
        if kind != "gradient":
            self.proxies.setdefault(id(real), proxy)
        if real.requires_grad and real.is_leaf:
            self._copy_autograd_state(real, proxy, target or stem, sizes, is_moved)
        return proxy

    def _copy_autograd_state(
        self, real: torch.Tensor, proxy: Proxy, target: str, sizes: Sequence[Any] | None, is_moved: bool
    ) -> None:
        if real.grad is not None:
            proxy.grad = self.add(real.grad, "gradient", target, sizes, is_moved=is_moved)
        before, after = private.gradient_hooks(real)
        for hook in before:
            proxy.register_hook(hook)
        for hook in after:
            # Such a hook usually looks up an optimizer by the real parameter.
            proxy.register_post_accumulate_grad_hook(lambda _, hook=hook: hook(real))
