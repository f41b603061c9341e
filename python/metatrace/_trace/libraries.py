"""Where a library takes a costlier path in a trace than in eager, or hides why the trace has failed."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .._core import Error, Recorder
from . import private
from .proxy import Proxy


def positions_understood() -> contextlib.AbstractContextManager[None]:
    """Transformers builds an attention mask unless it can see that the positions hold no packed sequences."""
    masking = sys.modules.get("transformers.masking_utils")
    if not hasattr(masking, "_preprocess_mask_arguments"):
        return contextlib.nullcontext()

    def preprocess(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        positions = call.arguments.get("position_ids")
        if type(positions) is Proxy and Recorder.counts_up(positions._value):
            call.arguments["position_ids"] = None
        return original(*call.args, **call.kwargs)

    return private.wrapped(masking, "_preprocess_mask_arguments", preprocess)


@contextlib.contextmanager
def refusals_unwrapped() -> Iterator[None]:
    """`torch.distributed.checkpoint` wraps each rank's error in one that is not even an `Exception`."""
    try:
        yield
    except BaseException as error:
        api = sys.modules.get("torch.distributed.checkpoint.api")
        for cause, _ in error.failures.values() if api and isinstance(error, api.CheckpointException) else ():
            if isinstance(cause, Error):
                raise cause from None
        raise
