"""The infinities and NaNs that a trace can see behind a tensor. No assumption may deny those."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import torch

from ..._core import History, Slot
from .. import private
from ..sources import Source
from .calls import read_call

# They pass such an element on as it is. A softmax or a product of matrices, say, does not.
_CARRIERS = frozenset(
    "add alias amax amin cat clone contiguous copy detach expand expand_as fill flatten full full_like index "  # noqa: SIM905
    "index_put item lift_fresh literal local_scalar_dense masked_fill max min mul narrow new_full permute repeat "
    "reshape scalar_tensor select slice squeeze stack sub sum t to to_copy transpose tril triu type_as unsafe_view "
    "unsqueeze view where".split()
)
# The largest float16 is the least of the dtypes' limits.
_LARGE = torch.finfo(torch.float16).max


def extremes_behind(history: History, sources: Mapping[int, Source], indices: Iterable[int]) -> set[float]:
    """With the numbers that may be a dtype's limits."""
    found: set[float] = set()
    seen = set(pending := list(indices))
    while pending:
        if source := sources.get(index := pending.pop()):
            with private.dispatch_off():
                if source.real.is_floating_point() and source.real.numel() and source.is_readable():
                    found.update((float(source.real.min()), float(source.real.max())))
        for number in history.maker(index), *history.writers(index):
            if number is None or (call := read_call(history, number)).name.strip("_") not in _CARRIERS:
                continue
            for leaf in private.pytree.tree_leaves(call.args):
                if isinstance(leaf, float):
                    found.add(leaf)
                elif isinstance(leaf, Slot) and leaf.index not in seen:
                    seen.add(leaf.index)
                    pending.append(leaf.index)
    return {number for number in found if math.isnan(number) or abs(number) >= _LARGE}
