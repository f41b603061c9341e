"""What the operators' definitions say of autocast, randomness and writes is what the installed PyTorch does."""

import json

import pytest
import torch
import torch.nn.functional as F

import metatrace
from metatrace import _core

aten = torch.ops.aten
# These say what autocast does to an operator's steps, so PyTorch has no kernel for it.
INHERITED = {"NONE", "BY_STEPS", "WIDENS_INSIDE", "UNKNOWN"}


@pytest.fixture
def operators(cli):
    """Each ATen operator that has a rule and that this release has, with its definition."""
    found = {}
    for entry in json.loads(cli.run("ops", "--format", "json").stdout)["operators"]:
        packet, _, overload = entry["name"].removeprefix("aten.").partition(".")
        if entry["name"].startswith("aten.") and hasattr(getattr(aten, packet, None), overload):
            found[getattr(getattr(aten, packet), overload)] = _core.find_definition(entry["name"])
    assert len(found) > 2000
    return found


def has_kernel(op, key):
    return torch._C._dispatch_has_kernel(op.name()) and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def is_composite(op):
    return any(has_kernel(op, f"Composite{kind}Autograd") for kind in ("Implicit", "Explicit"))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_autocast_lists_the_operators_that_pytorch_does(operators, device):
    policies = {op: getattr(definition, f"{device}_autocast").name for op, definition in operators.items()}
    listed = {op for op in operators if has_kernel(op, f"Autocast{device.upper()}")}
    assert len(listed) > 100
    assert not [op for op in listed if policies[op] in INHERITED]
    # Any other can only inherit a policy, from the operators that its kernel calls. CUDA's `trace` calls `sum`.
    others = [op for op in operators.keys() - listed if policies[op] not in INHERITED]
    assert not [op for op in others if not is_composite(op) and op != aten.trace.default]


def test_the_random_operators_are_those_that_pytorch_tags(operators):
    tagged = {op for op in operators if torch.Tag.nondeterministic_seeded in op.tags}
    assert {op for op, definition in operators.items() if definition.is_random} == tagged


def test_an_operator_without_results_writes_or_has_side_effects(operators):
    silent = [op for op in operators if not op._schema.returns and not op._schema.is_mutable]
    assert aten._assert_async.default in silent
    assert not [op for op in silent if not operators[op].has_side_effects]


def legit(x, mean, variance, is_training):
    return aten._native_batch_norm_legit(x, None, None, mean, variance, is_training, 0.1, 1e-5)[0]


def fused_adam(x, grad, state, **scale):
    others = {"lr": 0.1, "beta1": 0.9, "beta2": 0.9, "weight_decay": 0.0, "eps": 1e-8, "amsgrad": False}
    aten._fused_adam_([x], [grad], [state], [state.abs()], [], [torch.ones(())], maximize=False, **others, **scale)


MATRIX, VECTOR = (2, 3, 4), (3,)
WRITERS = {
    "batch_norm": (lambda x, a, b, on: F.batch_norm(x, a, b, training=on), VECTOR),
    "instance_norm": (lambda x, a, b, on: F.instance_norm(x, a, b, use_input_stats=on), VECTOR),
    "native_batch_norm": (lambda x, a, b, on: torch.native_batch_norm(x, None, None, a, b, on, 0.1, 1e-5)[0], VECTOR),
    "legit": (legit, VECTOR),
    "dropout": (lambda x, a, b, on: F.dropout(a, 0.5, on, inplace=True), MATRIX),
    "rrelu": (lambda x, a, b, on: aten.rrelu_with_noise(x, a, training=on), MATRIX),
    "rrelu_": (lambda x, a, b, on: aten.rrelu_with_noise_(x, a, training=on), MATRIX),
    "conj": (lambda x, a, b, on: (torch.view_as_complex(a.view(-1, 2)) if on else a).conj_physical_(), MATRIX),
    "adam": (lambda x, a, b, on: fused_adam(x, a, b, grad_scale=torch.full((), 2.0) if on else None), MATRIX),
}


@pytest.mark.parametrize("is_on", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_the_mutated_inputs_are_those_that_eager_changes(name, is_on):
    function, sizes = WRITERS[name]

    def program(x, a, b):
        function(x, a, b, is_on)
        return x + 1

    inputs = {"x": torch.randn(MATRIX), "a": torch.rand(sizes) + 1, "b": torch.rand(sizes) + 1}
    reported = metatrace.trace(program, tuple(inputs.values())).buffers().mutated_inputs
    copies = {key: value.clone() for key, value in inputs.items()}
    program(**copies)
    assert {row.input for row in reported} == {key for key in inputs if not torch.equal(inputs[key], copies[key])}
