"""Each node says whether the forward pass, the backward pass or an optimizer made it."""

import itertools

import pytest
import torch
from torch import nn
from torch.export.experimental import _export_forward_backward
from torch.utils.checkpoint import checkpoint

import metatrace


def runs_of(graph):
    return [phase for phase, _ in itertools.groupby(node.phase for node in graph.nodes)]


def phases_of(graph, op):
    return [node.phase for node in graph.nodes if node.op == op]


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_recomputation_is_in_the_backward_pass(is_reentrant, tmp_path):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step(x):
        loss = checkpoint(model, x, use_reentrant=is_reentrant).sum()
        loss.backward()
        optimizer.step()
        return loss.exp()

    graph = metatrace.trace(step, (torch.ones(2, 4, requires_grad=True),))
    assert runs_of(graph) == ["forward", "backward", "optimizer", "forward"]
    assert phases_of(graph, "aten.tanh.default") == ["forward", "backward"]
    graph.save(tmp_path / "step.json")
    assert [node.phase for node in metatrace.load(tmp_path / "step.json").nodes] == [node.phase for node in graph.nodes]


def test_a_closure_is_no_part_of_the_optimizer():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step(x):
        def closure():
            loss = model(x).sum()
            loss.backward()
            return loss

        return optimizer.step(closure)

    assert runs_of(metatrace.trace(step, (torch.ones(2, 4),))) == ["forward", "backward", "optimizer"]


def test_a_joint_graph_has_a_backward_pass(tmp_path):
    class Loss(nn.Linear):
        def forward(self, x):
            return super().forward(x).sin().sum()

    program = _export_forward_backward(torch.export.export(Loss(4, 4), (torch.ones(2, 4),)))
    torch.export.save(program, tmp_path / "joint.pt2")
    for graph in metatrace.from_torch(program), metatrace.load(tmp_path / "joint.pt2"):
        assert runs_of(graph) == ["forward", "backward"]
        assert phases_of(graph, "aten.sin.default") == ["forward"]
        assert phases_of(graph, "aten.cos.default") == ["backward"]
