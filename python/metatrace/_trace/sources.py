"""The real tensors behind a trace's inputs, as far as a branch on data may read them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from . import private


@dataclass
class Source:
    """The real tensor behind a value. A long literal has no name."""

    name: str
    real: torch.Tensor
    is_parameter: bool

    def data(self, sizes: Sequence[int]) -> torch.Tensor:
        """A copy on the CPU. For a trace at other sizes it is cut, goes on counting, or repeats its last elements."""
        if (ramp := self.ramp) and ramp[1]:
            steps = torch.arange(ramp[0], ramp[0] + sizes[-1], dtype=self.real.dtype, device="cpu")
            return steps.expand(*sizes).contiguous()
        data = self.real.detach().to("cpu", copy=True)
        for dim, size in enumerate(sizes):
            if size != data.size(dim):
                data = data.index_select(dim, torch.arange(size, device="cpu").clamp_max(data.size(dim) - 1))
        return data

    def is_readable(self) -> bool:
        """Floats are not, but for a mask: by its name, or since it holds 0 and minus infinity and nothing else."""
        real = self.real
        if real.is_meta or private.is_fake(real):
            return False
        if not (real.is_floating_point() or real.is_complex()) or not self.name:
            return True
        if self.is_parameter or real.is_complex():
            return False
        if "mask" in self.name.lower():
            return True
        hidden = int((real <= torch.finfo(real.dtype).min).sum()) if real.dim() > 1 and real.itemsize > 1 else 0
        return 0 < hidden < real.numel() and hidden == int(real.count_nonzero())

    @cached_property
    @private.dispatch_off()
    def ramp(self) -> tuple[int, int] | None:
        """The first element and the step of data that plainly goes on at any size: all ones or zeros, or positions."""
        if not self.real.numel():
            return None
        for number in 1, 0:
            if bool((self.real == number).all()):
                return number, 0
        if self.real.dtype not in (torch.int64, torch.int32) or not self.real.dim() or self.real.size(-1) < 2:
            return None
        first = int(self.real.flatten()[0])
        counts = bool((self.real - first == torch.arange(self.real.size(-1), device=self.real.device)).all())
        return (first, 1) if counts else None

    def described(self) -> str:
        if not (ramp := self.ramp):
            return self.name
        return f"{self.name} ({f'counting from {ramp[0]}' if ramp[1] else 'all ones' if ramp[0] else 'all zeros'})"
