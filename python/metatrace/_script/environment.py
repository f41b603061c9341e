"""What a script finds around it: an accelerator, and the allocator's settings, which it may set itself."""

from __future__ import annotations

import os
import threading
import warnings
from typing import Any

import torch

from .._core import Error, Unsupported
from .._graph import with_environment
from .._trace import allocator, cuda, patches, private
from .._trace.locations import line_in, source_line
from .._trace.mode import Mode
from .._trace.proxy import Proxy
from .._trace.session import Session

_CUDA = torch.device("cuda")
_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "CUBLAS_WORKSPACE_CONFIG")


def follow_settings(mode: Mode, allocator_settings: str | None) -> None:
    """PyTorch reads them when it first allocates. `allocator_settings` come before the environment's."""
    kind: Any = type(os.environ)
    assign, recorder = kind.__setitem__, mode.session.recorder

    def read() -> None:
        recorder.target = with_environment(recorder.target, allocator_settings)

    def assign_and_read(variables: Any, name: str, value: str) -> None:
        assign(variables, name, value)
        if name in _SETTINGS and recorder.is_open and not mode.gpu.allocator.has_started:
            read()

    read()
    kind.__setitem__ = assign_and_read
    # The loader's threads would make their tensors outside the mode.
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
    # A data loader starts outside the mode.
    warnings.filterwarnings("ignore", "'pin_memory' argument is set as true but no accelerator is found")


def refuse_other_threads(mode: Mode) -> None:
    """They are outside the mode. The run fails even if the script never hears of their error."""
    recorder, start_cuda, show, own = (
        mode.session.recorder,
        private.CUDA_START,
        threading.excepthook,
        threading.get_ident(),
    )
    start = getattr(*start_cuda)

    def refuse(line: str) -> str:
        recorder.last_error = f"{line}: another thread uses the GPU or the script's tensors, and only one is followed"
        return recorder.last_error

    def start_on_own_thread() -> None:
        if threading.get_ident() != own:
            raise Unsupported(refuse(source_line()))
        start()

    def note_and_show(failure: Any) -> None:
        if isinstance(failure.exc_value, Error):
            refuse(line_in(failure.exc_value))
        show(failure)

    setattr(*start_cuda, start_on_own_thread)
    threading.excepthook = note_and_show


def _without_hub_kernels(session: Session, *_: Any, **__: Any) -> None:
    """They would be downloaded, and launch kernels that are no operators."""
    session.remarks.inexact(
        "the model",
        "Transformers would swap in kernels from the Hub, unless USE_HUB_KERNELS is 0, and the graph has none",
    )


def _set_rng_state(session: Session, original: Any, new_state: Any) -> None:
    """A state that has been on the GPU has no data, so the generator keeps its own."""
    if type(new_state) is not Proxy:
        original(new_state)


PATCHES: list[patches.Patch] = [
    patches.handled("session", "transformers.modeling_utils", "kernelize", _without_hub_kernels),
    *(patches.handled("session", owner, "set_rng_state", _set_rng_state) for owner in (torch, torch.random)),
    *(cuda.about_memory(owner, name) for name in allocator.ANSWERS for owner in (torch.cuda.memory, torch.accelerator)),
    cuda.answered(torch.accelerator, "is_available", lambda _: True),
    cuda.answered(torch.accelerator, "device_count", lambda _: 1),
    cuda.answered(torch.accelerator, "current_accelerator", lambda *_, **__: _CUDA),
    *(cuda.answered(*place, lambda *_, **__: None) for place in private.MEMORY_HISTORY),
    cuda.answered(torch.cuda, "is_initialized", lambda gpu: gpu.allocator.has_started),
]
