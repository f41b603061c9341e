"""Autograd, autocast, checkpointing and optimizers."""

import copy
import json
import subprocess
import sys

import architectures
import pytest
import torch
import torch.nn.functional as F
from replay import Replay, check, results, rows, weights_of
from torch import nn
from torch.utils.checkpoint import checkpoint

import metatrace


def mlp():
    return nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 3))


def gradients_of(model, forward):
    def program(x):
        model.zero_grad()
        forward(x).float().square().sum().backward()
        return [parameter.grad for parameter in model.parameters()]

    return program


def count(graph, op):
    return sum(node.op == f"aten.{op}.default" for node in graph.nodes)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_on_the_cpu(dtype):
    model = mlp()
    forward = torch.autocast("cpu", dtype)(lambda x: model(x).softmax(-1))
    assert results(check(forward, rows(6), module=model)) == [f"{str(dtype).removeprefix('torch.')}[n, 3]"]
    check(gradients_of(model, forward), rows(6), module=model)


def test_autocast_may_be_outside_the_trace():
    model = mlp()
    with torch.autocast("cpu"):
        assert results(check(model, rows(6))) == ["bfloat16[n, 3]"]


FIRST_CAST = """
import contextlib, metatrace, torch

def program(x):
    with {inside}:
        return x.mm(x)

with {outside}:
    graph = metatrace.trace(program, (torch.ones(2, 2),))
print(graph.to_json())
"""


@pytest.mark.parametrize("place", ["inside", "outside"])
def test_the_first_autocast_of_a_process_is_seen(place):
    """The hooks that only autocast needs are added on its first use."""
    contexts = dict.fromkeys(["inside", "outside"], "contextlib.nullcontext()") | {place: "torch.autocast('cpu')"}
    dump = json.loads(subprocess.check_output([sys.executable, "-c", FIRST_CAST.format(**contexts)]))
    assert dump["values"][dump["outputs"][0]]["tensor"]["dtype"] == "bfloat16"


def test_autocast_on_cuda_follows_pytorchs_lists():
    model = nn.Linear(6, 3)

    def program(x):
        with torch.autocast("cuda", torch.bfloat16):
            low = model(x) + model(x)
            found = (
                low,
                low.softmax(-1),
                F.layer_norm(low, (3,)),
                low.sum(),
                F.conv1d(x[:, None], torch.ones(1, 1, 2, device=x.device)),
                torch.ones(2, 2).mm(torch.eye(2)),
            )
        found[1].sum().backward()
        return *found, model.weight.grad

    graph = metatrace.trace(program, rows(6)(4), dynamic_shapes=({0: "n"},), device="cuda")
    dtypes = [graph.values[name].dtype for name in graph.outputs]
    assert dtypes == ["bfloat16", "float32", "float32", "float32", "bfloat16", "float32", "float32"]
    assert sum("p_weight" in node.inputs for node in graph.nodes) == 1, "a weight is cast once"


def test_autocast_on_cuda_casts_a_weight_once_in_each_region_and_an_activation_at_each_use():
    model = nn.Linear(6, 6, bias=False)

    def program(x):
        for _ in range(2):
            with torch.autocast("cuda", torch.float16):
                wide = model(x).exp()
                x = (model(wide) + model(wide)).float()
        return x

    graph = metatrace.trace(program, rows(6)(4), dynamic_shapes=({0: "n"},), device="cuda")
    assert sum("p_weight" in node.inputs for node in graph.nodes) == 2
    for wide in (node.outputs[0] for node in graph.nodes if node.op == "aten.exp.default"):
        assert sum(wide in node.inputs for node in graph.nodes) == 2


def test_autocast_on_cuda_leaves_float64_and_refuses_what_eager_does():
    def cast(function):
        def program(x):
            with torch.autocast("cuda"):
                return function(x, x)

        return metatrace.trace(program, (torch.ones(4, 4, dtype=torch.float64),), device="cuda")

    assert [node.op for node in cast(F.linear).nodes] == ["aten.linear.default"]
    with pytest.raises(metatrace.ShapeError, match=r"test_training.py:\d+: error: .*unsafe to autocast"):
        cast(F.binary_cross_entropy)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_computes_the_forward_pass_twice(use_reentrant):
    model = mlp()
    program = gradients_of(model, lambda x: checkpoint(model[1:], model[0](x), use_reentrant=use_reentrant))
    graph = check(program, rows(6), module=model)
    assert (count(graph, "gelu"), count(graph, "gelu_backward")) == (2, 1)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_llama_with_checkpointing_and_autocast(use_reentrant, device):
    case = architectures.llama()
    model = case.module.train()
    model.gradient_checkpointing_enable({"use_reentrant": use_reentrant})

    def step(input_ids):
        with torch.autocast(device, torch.bfloat16):
            output = model(input_ids, labels=input_ids)
        output.loss.backward()
        return output.logits, model.model.embed_tokens.weight.grad

    graph = metatrace.trace(step, (), case.inputs(2, 7), dynamic_shapes=case.dynamic_shapes, device=device)
    assert results(graph) == ["bfloat16[batch, seq, 50]", "float32[50, 32]"]
    assert count(graph, "silu") == 2 * len(model.model.layers) and not graph.missing_operators
    if device == "cpu":
        ids = architectures.tokens(3, 5)
        replay = Replay(graph, [ids], weights_of(graph, model))
        torch.testing.assert_close(replay.outputs, step(ids), atol=0.02, rtol=0.02)


def test_a_custom_function():
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return torch.cat([x, x])

        @staticmethod
        def backward(context, gradient):
            (x,) = context.saved_tensors
            return gradient[: x.size(0)] * x

    model = mlp()
    check(gradients_of(model, lambda x: Doubled.apply(model(x))), rows(6), module=model)


def test_a_gradient_of_a_gradient():
    model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 1, bias=False))

    def slope(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(model(x).sum(), x, create_graph=True)[0]

    check(gradients_of(model, slope), rows(6), module=model)


def test_gradients_accumulate_into_those_that_are_there():
    model = mlp()
    model(torch.randn(2, 6)).sum().backward()

    def program(x):
        model(x).sum().backward()
        return [parameter.grad for parameter in model.parameters()]

    graph = check(program, rows(6), module=model)
    assert [weight.kind for weight in graph.weights.values()].count("gradient") == 6


def test_a_saved_tensor_that_is_overwritten_fails_as_in_eager():
    def program(x):
        x.requires_grad_().exp().add_(1).sum().backward()

    for run in (program, lambda x: metatrace.trace(program, (x,))):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            run(torch.ones(3))


OPTIMIZERS = [
    (name, options | form)
    for name, options in {"SGD": {"momentum": 0.9}, "Adam": {"amsgrad": True}, "Adagrad": {}}.items()
    for form in ({"foreach": False}, {"foreach": True}, {"fused": True})
] + [
    (name, {"foreach": foreach})
    for name in ("RMSprop", "Adamax", "Adadelta", "NAdam", "RAdam", "Rprop", "ASGD")
    for foreach in (False, True)
]


@pytest.mark.parametrize("steps_before", [0, 1])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_a_step_of_an_optimizer(name, options, steps_before):
    model = mlp()
    optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.01, **options)

    def step(x):
        model(x).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        return list(model.parameters())

    for _ in range(steps_before):
        step(torch.randn(2, 6))
    state = copy.deepcopy(optimizer.state_dict()["state"])
    graph = metatrace.trace(step, rows(6)(4), dynamic_shapes=({0: "n"},))
    torch.testing.assert_close(optimizer.state_dict()["state"], state, rtol=0, atol=0)
    assert not graph.missing_operators and not graph.guards
    x = torch.randn(5, 6)
    torch.testing.assert_close(Replay(graph, [x], weights_of(graph, model, optimizer)).outputs, step(x))
