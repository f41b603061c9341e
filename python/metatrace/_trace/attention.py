"""The steps of `scaled_dot_product_attention` on CUDA. PyTorch, which is told of a CPU, would take the CPU's."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from .._core import ShapeError
from .composites import Call, Handler, whole
from .proxy import is_on_cuda

aten = torch.ops.aten
# The fused kernels read heads, and the rows of a mask, in blocks of this many elements.
_ALIGNMENT = 8


def _enabled_kernels() -> list[SDPBackend]:
    """What `sdpa_kernel` has left, in the order of preference."""
    backends = torch.backends.cuda
    switches = {
        SDPBackend.FLASH_ATTENTION: backends.flash_sdp_enabled(),
        SDPBackend.EFFICIENT_ATTENTION: backends.mem_efficient_sdp_enabled(),
        SDPBackend.MATH: backends.math_sdp_enabled(),
    }
    return [kernel for kernel, is_enabled in switches.items() if is_enabled]


def _choose(call: Call) -> SDPBackend:
    query, key = call.args[:2]
    (best,) = call.session.preview("aten._fused_sdp_choice.default", call.args, call.kwargs)
    possible = [SDPBackend(best), SDPBackend.MATH]
    if possible[0] == SDPBackend.FLASH_ATTENTION and SDPBackend.FLASH_ATTENTION not in _enabled_kernels():
        fits = query.size(1) == key.size(1) and query.size(-1) % _ALIGNMENT == 0
        possible += [SDPBackend.EFFICIENT_ATTENTION] if fits else []
    for kernel in _enabled_kernels():
        if kernel in possible:
            return kernel
    raise ShapeError("none of the attention kernels that are enabled, cuDNN's aside, takes these operands")


def _padded(tensor: Tensor) -> Tensor:
    """The last size goes up to a multiple of the alignment."""
    padding = -tensor.size(-1) % _ALIGNMENT
    return tensor if isinstance(padding, int) and padding == 0 else aten.constant_pad_nd(tensor, [0, padding])


def _trimmed(tensor: Tensor, size: Any) -> Tensor:
    return tensor if tensor.size(-1) is size or isinstance(size, int) and size % _ALIGNMENT == 0 else tensor[..., :size]


def _steps(
    kernel: SDPBackend,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if kernel == SDPBackend.FLASH_ATTENTION:
        padded = map(_padded, (query, key, value))
        result = aten._scaled_dot_product_flash_attention(*padded, dropout, is_causal, scale=scale)[0]
        return _trimmed(result, query.size(-1))
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, torch.scalar_tensor(-math.inf, dtype=query.dtype, device=mask.device))
    if kernel == SDPBackend.MATH:
        return aten._scaled_dot_product_attention_math(
            query, key, value, mask, dropout, is_causal, scale=scale, enable_gqa=enable_gqa
        )[0]
    if mask is not None:
        mask = _trimmed(_padded(mask), mask.size(-1)).expand(*query.shape[:3], key.size(2))
    keeps_sums = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (query, key, value))
    return aten._scaled_dot_product_efficient_attention(
        query, key, value, mask, keeps_sums, dropout, is_causal, scale=scale
    )[0]


def _attention(call: Call) -> Any:
    def steps(call: Call) -> Any:
        return _steps(_choose(call), *call.args, **call.kwargs) if is_on_cuda(call.args[0]) else call.resume()

    # The operator's rule takes every kernel to be enabled.
    return whole(call, steps, is_rule_exact=len(_enabled_kernels()) == 3)


HANDLERS: dict[Any, Handler] = {aten.scaled_dot_product_attention.default: _attention}
