"""The graph says when each tensor dies. Eager's allocator is the truth."""

import collections

import pytest
import torch
from measured import allocated_peak
from torch import nn
from torch.utils.checkpoint import checkpoint

import metatrace

WIDTH = 64


def graph_peak(graph, **sizes):
    """Of the storages that the nodes make."""
    given = {graph.values[name].storage for name in (*graph.inputs, *graph.weights)}
    births, deaths, lengths = {}, collections.defaultdict(int), {}
    for index, node in enumerate(graph.nodes):
        for name in node.outputs:
            tensor = graph.values[name]
            if isinstance(tensor, metatrace.MetaTensor) and tensor.storage not in given:
                births.setdefault(tensor.storage, index)
                lengths.setdefault(
                    tensor.storage, eval(str(tensor.numel), sizes) * getattr(torch, tensor.dtype).itemsize
                )
                deaths[tensor.storage] = max(deaths[tensor.storage], graph.dropped_at.get(name, len(graph.nodes)))
    return max(sum(lengths[s] for s in births if births[s] <= at < deaths[s]) for at in range(len(graph.nodes)))


def test_a_variable_keeps_its_tensor_after_the_last_use():
    def program(x):
        kept = x.sin()
        y = kept.cos().exp()
        y = y.tanh()
        del kept
        return y.neg()

    graph = metatrace.trace(program, (torch.ones(3),))
    assert graph.has_lifetimes
    assert graph.dropped_at == {"cos": 3, "exp": 4, "sin": 4, "tanh": 5}


@pytest.mark.parametrize("mode", ["inference", "training", "checkpointed", "reentrant"])
def test_the_peak_is_eagers(mode):
    def block():
        return nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.Tanh(), nn.Linear(4 * WIDTH, WIDTH), nn.Sigmoid())

    model = nn.Sequential(*(block() for _ in range(4)))

    def program(x):
        with torch.set_grad_enabled(mode != "inference"):
            x = model[0](x)
            for layer in model[1:]:
                is_plain = mode in ("inference", "training")
                options = {"use_reentrant": mode == "reentrant", "preserve_rng_state": False}
                x = layer(x) if is_plain else checkpoint(layer, x, **options)
        if x.requires_grad:
            x.backward(torch.ones_like(x))

    graph = metatrace.trace(program, (torch.ones(4, WIDTH),), dynamic_shapes=({0: "n"},))
    for n in (16, 1000):
        model.zero_grad()
        x = torch.ones(n, WIDTH)
        assert graph_peak(graph, n=n) == allocated_peak(program, x) - x.nbytes
