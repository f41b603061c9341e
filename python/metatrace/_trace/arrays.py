"""Tensors that share their memory with a NumPy array, where each side sees what the other writes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch

from .._core import Value
from . import private
from .data import Questions
from .inputs import Inputs
from .proxy import Proxy, tensors_in, wrap
from .remarks import Remarks

# Each write that reaches an array computes all the earlier ones again.
_MOST_WRITES = 32


@dataclass(eq=False)
class _Shared:
    value: Value
    real: torch.Tensor
    addresses: range
    # Its data when the tensor was made, and as the trace has last left it. None if no branch can read it.
    first: torch.Tensor | None
    last: torch.Tensor | None
    writes_left: int = 0
    # Another tensor on the same memory was written to.
    is_stale: bool = False

    def is_among(self, tensors: list[torch.Tensor]) -> bool:
        return any(type(each) is Proxy and each._value.shares_storage(self.value) for each in tensors)

    def overlaps(self, other: _Shared) -> bool:
        return self.addresses.start in other.addresses or other.addresses.start in self.addresses

    @private.dispatch_off()
    def has_changed(self) -> bool:
        return self.last is not None and (self.is_stale or not self.real.isclose(self.last, 0, 0, True).all())


class Arrays:
    def __init__(self, inputs: Inputs, questions: Questions, remarks: Remarks) -> None:
        self.shared: list[_Shared] = []
        self._inputs, self._questions, self._remarks = inputs, questions, remarks

    def add(self, real: torch.Tensor, elements: list[Any]) -> Proxy:
        proxy: Proxy = self._inputs.add(real, "constant", "", is_moved=False, elements=elements)
        source, first = self._inputs.sources[proxy._value.id], None
        with private.dispatch_off():
            addresses = range(real.data_ptr(), real.data_ptr() + real.untyped_storage().nbytes())
            if elements or source.is_readable():
                self._inputs.sources[proxy._value.id] = replace(source, real=(first := real.clone()))
        self.shared.append(_Shared(proxy._value, real, addresses, first, first))
        return proxy

    def allow_writes(self, tensor: torch.Tensor, array: Any) -> None:
        """For a tensor that was just made. Only NumPy's own memory is written to, and never a mapped file."""
        owner = array if array.base is None else array.base
        is_own = hasattr(owner, "flags") and owner.flags.owndata and array.flags.writeable and all(array.strides)
        if is_own and self.shared and self.shared[-1].is_among([tensor]):
            self.shared[-1].writes_left = _MOST_WRITES

    def check_unchanged(self, args: Any, kwargs: dict[str, Any]) -> None:
        tensors = tensors_in(args, kwargs)
        if any(shared.is_among(tensors) and shared.has_changed() for shared in self.shared):
            self._remarks.refuse("this tensor shares its memory with a NumPy array, which was written to since")

    def write_through(self, written: list[torch.Tensor]) -> None:
        for shared in (shared for shared in self.shared if shared.is_among(written)):
            for other in self.shared:
                other.is_stale |= other is not shared and other.overlaps(shared)
            data = self._questions.data_of(wrap(shared.value)) if shared.writes_left else None
            if data is not None and shared.last is not None:
                with private.dispatch_off():
                    # The tensor may have been given another shape since.
                    shared.real.copy_(data := data.as_strided(shared.last.shape, shared.last.stride(), 0))
                shared.last, shared.writes_left = data, shared.writes_left - 1
            else:
                self._remarks.assume("the program does not read the NumPy array that this writes to")

    def restore(self) -> None:
        """The elements that the program itself has written through NumPy since stay."""
        for shared in reversed(self.shared):
            if shared.first is not None and shared.last is not shared.first:
                with private.dispatch_off():
                    shared.real.copy_(shared.first.where(shared.real == shared.last, shared.real))
        self.shared.clear()
