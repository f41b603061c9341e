"""Where a library takes a costlier path in a trace than in eager, for want of data that the trace does have."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any

from .._core import Recorder
from . import private
from .proxy import Proxy


def positions_understood() -> contextlib.AbstractContextManager[None]:
    """Transformers builds an attention mask unless it can see that the positions hold no packed sequences."""
    masking = sys.modules.get("transformers.masking_utils")
    if not hasattr(masking, "find_packed_sequence_indices"):
        return contextlib.nullcontext()

    def find_packed(original: Callable[..., Any], position_ids: Any) -> Any:
        is_one_sequence = type(position_ids) is Proxy and Recorder.counts_up(position_ids._value)
        return None if is_one_sequence else original(position_ids)

    return private.wrapped(masking, "find_packed_sequence_indices", find_packed)
