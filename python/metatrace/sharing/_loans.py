"""Keeps a CUDA storage's memory for its receivers, also if a `resize_` gives that memory up."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from ._origin import exchange_owners


class Loan:
    """While it lasts, another storage owns the memory, and the lent one only refers to that. The address stays."""

    def __init__(self, storage: Any) -> None:
        self._lent = self._owner = storage
        if storage.resizable() and (nbytes := storage.nbytes()):
            self._owner = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), storage.device, nbytes)
            # A slice of a storage holds a reference to it.
            holder = self._owner[:nbytes]
            exchange_owners(storage, self._owner)
            exchange_owners(storage, holder)
            weakref.finalize(self, _give_back, storage, self._owner, holder).atexit = False

    @staticmethod
    def of(storage: Any) -> Loan:
        loan: Loan | None = vars(storage).get("_metatrace_loan", lambda: None)()
        if loan is None or loan.storage is not storage:
            storage._metatrace_loan = weakref.ref(loan := Loan(storage))
        return loan

    @property
    def storage(self) -> Any:
        """What a tensor that comes back is on."""
        return self._lent if self._lent.data_ptr() == self._owner.data_ptr() else self._owner


def _give_back(storage: Any, owner: Any, holder: Any) -> None:
    """PyTorch's `record_stream` ignores a storage that does not own its memory."""
    if exchange_owners(storage, holder, if_held_by=owner):
        exchange_owners(storage, owner)
