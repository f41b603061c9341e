"""A tensor's attributes under `install`, where no error may cost a message that PyTorch would send without them."""

from __future__ import annotations

import io
import pickle
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import torch

from ._tensors import PLAIN

_HOST = torch.device("cpu")


def warn(text: str) -> None:
    with suppress(Warning):  # A filter may make it an error.
        warnings.warn(text, stacklevel=1)


class _AttributePickler(pickle.Pickler):
    """It leaves tensors to the pickler of the message."""

    def __init__(self, file: io.BytesIO, device: torch.device) -> None:
        super().__init__(file)
        self._device = device
        self.tensors: list[Any] = []

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, Connection):
            raise pickle.PicklingError("it holds a connection, whose descriptor means nothing to the receiver")
        if not isinstance(value, torch.Tensor):
            return None
        if type(value) not in PLAIN or value.is_mkldnn or value.grad_fn or value.device not in (self._device, _HOST):
            raise pickle.PicklingError("it holds a tensor that may not reach the receiver")
        self.tensors.append(value)
        return len(self.tensors) - 1


class _AttributeUnpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, tensors: list[Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._tensors = tensors

    def persistent_load(self, position: int) -> Any:
        return self._tensors[position]


def attributes_of(tensor: Any) -> dict[str, tuple[bytes, list[Any]]]:
    """Each is pickled alone, so that it can fail alone, on either side."""
    attributes = {}
    for name, value in list(vars(tensor).items()):
        pickler = _AttributePickler(file := io.BytesIO(), tensor.device)
        try:
            pickler.dump(value)
            attributes[name] = file.getvalue(), pickler.tensors
        except Exception as error:
            warn(f"a tensor's attribute {name!r} is not sent: {error}")
    return attributes


def set_attributes(tensor: Any, attributes: dict[str, tuple[bytes, list[Any]]]) -> None:
    for name, pickled in attributes.items():
        try:
            vars(tensor)[name] = _AttributeUnpickler(*pickled).load()
        except Exception as error:
            warn(f"a tensor's attribute {name!r} is not received: {error}")
