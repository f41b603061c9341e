"""Where a model's tensors may be, and that a trace leaves them alone."""

import copy
import dataclasses
import functools
import random
import threading

import numpy as np
import pytest
import torch
from replay import check, results, rows
from torch import nn

import metatrace
from metatrace import Weight


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(6, 3), nn.BatchNorm1d(3)
        self.register_buffer("total", torch.zeros(3))
        self.calls, self.history = 0, []

    def forward(self, x):
        y = self.norm(nn.functional.dropout(self.linear(x)))
        self.calls += 1
        self.history.append(y)
        self.total = self.total + y.sum(0)
        self.last = y
        self.linear.weight.data.mul_(0.5)
        self.linear.bias.requires_grad_(False)
        return y


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_and_the_optimizer_are_as_they_were(fails):
    model = Restless()
    optimizer = torch.optim.Adam(model.parameters())
    x = torch.randn(4, 6)
    tensors, state = list(model.parameters()) + list(model.buffers()), copy.deepcopy(model.state_dict())
    attributes, generator = set(vars(model)), torch.get_rng_state()

    def step(x):
        model(x).sum().backward()
        optimizer.step()
        if fails:
            raise KeyError("the program's own")

    if fails:
        with pytest.raises(KeyError, match="own"):
            metatrace.trace(step, (x,))
    else:
        metatrace.trace(step, (x,))

    assert list(map(id, tensors)) == list(map(id, [*model.parameters(), *model.buffers()]))
    assert list(map(id, optimizer.param_groups[0]["params"])) == list(map(id, model.parameters()))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(parameter.grad is None and parameter.requires_grad for parameter in model.parameters())
    assert (model.calls, model.history, set(vars(model)), dict(optimizer.state)) == (0, [], attributes, {})
    assert torch.equal(generator, torch.get_rng_state())
    assert type(model(x)) is torch.Tensor


def test_grad_mode_and_autocast_are_as_they_were_after_an_error():
    def program():
        torch.set_grad_enabled(False)
        torch.set_autocast_enabled("cpu", True)
        raise KeyError

    with pytest.raises(KeyError):
        metatrace.trace(program, ())
    assert torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")


def test_weights_have_their_kinds_and_paths_and_tied_ones_are_one():
    model = nn.Sequential(nn.Linear(6, 6, bias=False), nn.Linear(6, 6, bias=False), nn.BatchNorm1d(6, affine=False))
    model[1].weight = model[0].weight
    graph = check(model.eval(), rows(6))
    buffers = [Weight("buffer", f"2.{name}") for name in ("running_mean", "running_var", "num_batches_tracked")]
    assert list(graph.weights.values()) == [Weight("parameter", "0.weight"), *buffers]


def test_weights_on_the_meta_device_give_the_same_graph():
    def graph_on(device):
        model = nn.Sequential(nn.Linear(6, 3, device=device), nn.LayerNorm(3, device=device))
        return metatrace.trace(model, rows(6)(4), dynamic_shapes=({0: "n"},)).to_json()

    assert graph_on("meta") == graph_on("cpu")


def test_a_device_may_be_assumed():
    model = nn.Linear(6, 3)

    def program(x):
        assert x.is_cuda and model.weight.device == torch.device("cuda:1")
        return model(x) + torch.ones(3, device=x.device), x.cpu(), torch.ones(1), torch.ones(1).cuda()

    graph = metatrace.trace(program, rows(6)(4), device="cuda:1")
    assert [graph.values[name].device for name in graph.outputs] == ["cuda:1", "cpu", "cpu", "cuda:0"]
    with pytest.raises(metatrace.ShapeError, match="both cuda:0 and cpu"):
        metatrace.trace(lambda x: x + torch.ones(6), rows(6)(4), device="cuda")


def test_a_parametrised_weight_is_computed_in_the_graph():
    check(nn.utils.parametrizations.weight_norm(nn.Linear(6, 3)), rows(6))


def test_a_lazy_module_is_refused():
    with pytest.raises(metatrace.InputError, match="lazy"):
        metatrace.trace(nn.LazyLinear(3), rows(6)(4))


def test_a_tensor_that_escapes_a_trace_says_so():
    escaped = []
    metatrace.trace(escaped.append, rows(6)(4))
    with pytest.raises(metatrace.InputError, match="outside its trace"):
        escaped[0] + 1


def test_another_thread_runs_eagerly_meanwhile():
    other, found = nn.Linear(2, 2), []

    def work():
        y = other(torch.ones(2))
        y.sum().backward()
        found.append(type(y))

    def program(x):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        return x + 1

    graph = metatrace.trace(program, rows()(4))
    assert found == [torch.Tensor] and other.bias.grad.tolist() == [1, 1]
    assert results(graph) == ["float32[4]"] and not graph.weights


class Caching(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 3)

    def encode(self, x):
        self.eval()
        self.cached = self.linear(x)
        return self.cached


def through_a_helper(model):
    def helper(x):
        return model.encode(x)

    return lambda x: helper(x)


def through_a_table(model):
    table = {"all": [model]}
    return lambda x: table["all"][0].encode(x)


def through_a_method(model):
    encode = model.encode
    return lambda x: encode(x)


def through_a_default(model):
    return lambda x, model=model: model.encode(x)


@pytest.mark.parametrize("reach", [through_a_helper, through_a_table, through_a_method, through_a_default])
def test_a_model_that_is_reached_indirectly_is_as_it_was(reach):
    model = Caching()
    graph = metatrace.trace(reach(model), rows(6)(4))
    assert model.training and not hasattr(model, "cached")
    assert [weight.target for weight in graph.weights.values()] == ["linear.weight", "linear.bias"]


def test_a_scheduler_behind_a_helper_is_as_it_was():
    model = nn.Linear(6, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)

    def update():
        optimizer.step()
        scheduler.step()

    metatrace.trace(lambda x: (model(x).sum().backward(), update()), rows(6)(4))
    assert (scheduler.last_epoch, scheduler.get_last_lr(), optimizer.param_groups[0]["lr"]) == (0, [0.1], 0.1)


average = torch.zeros(6)


@functools.lru_cache
def ones(count):
    return torch.ones(count)


@dataclasses.dataclass(slots=True)
class Slotted:
    total: torch.Tensor


class Averaging(nn.Module):
    table = None

    def forward(self, x):
        global average
        average = average + x.mean(0)
        if Averaging.table is None:
            Averaging.table = torch.arange(6.0)
        return x + Averaging.table + ones(6)


def test_real_tensors_outside_attributes_are_not_lost():
    start, total, slotted, model = average, torch.zeros(6), Slotted(torch.zeros(6)), Averaging()
    state, first = {"weights": [total]}, total
    held = slotted.total

    def step(x):
        nonlocal total
        total = total + x[0]
        state["weights"][0] = state["weights"][0] - x[0]
        slotted.total = slotted.total + x[0]
        return model(x)

    metatrace.trace(step, rows(6)(4))
    assert average is start and total is first and state["weights"][0] is first and slotted.total is held
    assert Averaging.table is None and type(ones(6)) is torch.Tensor


def test_gradients_and_optimizer_state_keep_their_numbers():
    model = nn.Linear(6, 3)
    optimizer = torch.optim.AdamW(model.parameters())

    def step(x):
        optimizer.zero_grad(set_to_none=False)
        model(x).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        x.mul_(2)

    def state():
        return model.state_dict(), optimizer.state_dict()["state"], [each.grad for each in model.parameters()], x

    step(x := torch.randn(4, 6))
    before = copy.deepcopy(state())
    metatrace.trace(lambda x: (step(x), optimizer.zero_grad(), model.half()), (x,))
    torch.testing.assert_close(state(), before, rtol=0, atol=0)


def test_the_random_generators_are_as_they_were():
    def draws(program):
        torch.manual_seed(1), random.seed(1), np.random.seed(1)
        metatrace.trace(program, ())
        return torch.rand(()).item(), random.random(), np.random.rand()

    assert draws(lambda: [torch.manual_seed(0) and None, random.random(), np.random.rand()]) == draws(lambda: None)
