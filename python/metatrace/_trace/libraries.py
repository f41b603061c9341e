"""Where a library takes a costlier path in a trace than in eager, hides why the trace has failed, or is wrapped."""

from __future__ import annotations

import contextlib
import importlib.machinery
import inspect
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from .._core import Error, Recorder
from . import private
from .proxy import Proxy


def once_imported(name: str, change: Callable[[ModuleType], None]) -> None:
    """Calls `change` with a top-level module, now or at the end of its first import."""
    if module := sys.modules.get(name):
        return change(module)

    class Finder:
        def find_spec(self, wanted: str, path: Any = None, target: Any = None) -> Any:
            spec: Any = importlib.machinery.PathFinder.find_spec(name) if wanted == name else None
            if not (spec and spec.loader):
                return None
            execute = spec.loader.exec_module

            def execute_and_change(module: ModuleType) -> None:
                execute(module)
                change(module)

            spec.loader.exec_module = execute_and_change
            return spec

    return sys.meta_path.insert(0, Finder())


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
