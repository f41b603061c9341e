"""The peak of a real run: the bytes of all live storages, whenever an operator has made its results."""

import itertools
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class LiveBytes(TorchDispatchMode):
    def __init__(self, *resident):
        super().__init__()
        self.sizes, self.now, self.peak = {}, 0, 0
        self.note(resident)

    def note(self, values):
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)):
            if storage._cdata not in self.sizes:
                self.sizes[storage._cdata] = storage.nbytes()
                self.now += storage.nbytes()
                weakref.finalize(storage, self.free, storage._cdata)
        self.peak = max(self.peak, self.now)

    def free(self, key):
        self.now -= self.sizes.pop(key)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        self.note(result)
        return result


def peak_of(step, argument, model, optimizer=None):
    state = [list(each.values()) for each in optimizer.state.values()] if optimizer else []
    gradients = (parameter.grad for parameter in model.parameters())
    with LiveBytes(argument, list(model.parameters()), list(model.buffers()), state, list(gradients)) as live:
        step(argument)
    return live.peak


def allocated_peak(function, *args, resident=()):
    """The most that the CPU's allocator holds during the call, with its arguments and the `resident` tensors."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        function(*args)
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return LiveBytes(args, list(resident)).now + max(itertools.accumulate(changes, initial=0))
