"""Tensors that share their memory with a NumPy array, where each side sees what the other writes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch

from . import private
from .data import Questions
from .inputs import Inputs
from .proxy import Proxy, tensors_in
from .remarks import Remarks


@dataclass
class _Shared:
    proxy: Proxy
    real: torch.Tensor
    # Its data when the tensor was made, and as the trace has last left it. None if no branch can read it.
    first: torch.Tensor | None
    last: torch.Tensor | None

    def is_among(self, tensors: list[torch.Tensor]) -> bool:
        return any(type(each) is Proxy and each._value.shares_storage(self.proxy._value) for each in tensors)

    @private.dispatch_off()
    def has_changed(self) -> bool:
        return self.last is not None and not self.real.isclose(self.last, 0, 0, equal_nan=True).all()


class Arrays:
    def __init__(self, inputs: Inputs, questions: Questions, remarks: Remarks) -> None:
        self.shared: list[_Shared] = []
        self._inputs, self._questions, self._remarks = inputs, questions, remarks

    def add(self, real: torch.Tensor, elements: list[Any]) -> Proxy:
        proxy: Proxy = self._inputs.add(real, "constant", "", is_moved=False, elements=elements)
        source, first = self._inputs.sources[proxy._value.id], None
        with private.dispatch_off():
            if elements or source.is_readable():
                self._inputs.sources[proxy._value.id] = replace(source, real=(first := real.clone()))
        self.shared.append(_Shared(proxy, real, first, first))
        return proxy

    def check_unchanged(self, args: Any, kwargs: dict[str, Any]) -> None:
        tensors = tensors_in(args, kwargs)
        if any(shared.is_among(tensors) and shared.has_changed() for shared in self.shared):
            self._remarks.refuse("this tensor shares its memory with a NumPy array, which was written to since")

    def write_through(self, written: list[torch.Tensor]) -> None:
        for shared in (shared for shared in self.shared if shared.is_among(written)):
            if (data := self._questions.data_of(shared.proxy)) is None:
                self._remarks.assume("the program does not read the NumPy array that this writes to")
                continue
            with private.dispatch_off():
                shared.real.copy_(data)
            shared.last = data

    def restore(self) -> None:
        """What the program itself has written to an array since stays."""
        for shared in reversed(self.shared):
            if shared.first is not None and shared.last is not shared.first and not shared.has_changed():
                with private.dispatch_off():
                    shared.real.copy_(shared.first)
        self.shared.clear()
