"""The peak of a real run, from the events of PyTorch's CPU allocator."""

import itertools

import pytest
import torch
from torch.utils._pytree import tree_leaves

on_avx2 = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() != "AVX2", reason="oneDNN has other kernels for this processor"
)


def allocated_peak(function, *args, resident=(), threads=1):
    """The most that the allocator holds during a call, with its arguments and the `resident` tensors."""
    earlier = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
            function(*args)
    finally:
        torch.set_num_threads(earlier)
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    storages = (leaf.untyped_storage() for leaf in tree_leaves((args, list(resident))) if torch.is_tensor(leaf))
    given = sum({storage._cdata: storage.nbytes() for storage in storages}.values())
    return given + max(itertools.accumulate(changes, initial=0))


def peak_of(step, argument, model, optimizer=None):
    """That of a step which starts by dropping the gradients, if it has any."""
    model.zero_grad()
    state = [list(each.values()) for each in optimizer.state.values()] if optimizer else []
    return allocated_peak(step, argument, resident=[*model.parameters(), *model.buffers(), state])
