"""Real architectures are traced once, and their graphs are run on real tensors at other sizes."""

import copy
import subprocess
import sys

import architectures
import pytest
import torch
import transformers
from replay import Replay, weights_of

import metatrace

OTHER_SIZES = [(3, 5), (1, 9), (4, 2)]


def first_tensor(result):
    return result if isinstance(result, torch.Tensor) else result[0]


def trace(case, function=None, example=(2, 7)):
    return metatrace.trace(function or case.module, (), case.inputs(*example), dynamic_shapes=case.dynamic_shapes)


@pytest.mark.parametrize("example", [(2, 7), (1, 7)], ids=["batch2", "batch1"])
@pytest.mark.parametrize("is_grad_enabled", [False, True], ids=["no_grad", "grad"])
@pytest.mark.parametrize("make", architectures.ALL)
def test_the_graph_computes_what_the_model_does_at_other_sizes(make, is_grad_enabled, example):
    case = make()
    case.module.eval()
    with torch.set_grad_enabled(is_grad_enabled):
        graph = trace(case, example=example)
    assert not graph.missing_operators
    assert Replay(graph, case.inputs(*example).values(), weights_of(graph, case.module)).has_layout
    for sizes in OTHER_SIZES:
        inputs = case.inputs(*sizes)
        replay = Replay(graph, inputs.values(), weights_of(graph, case.module))
        expected = first_tensor(case.module(**inputs))
        torch.testing.assert_close(replay.outputs[0], expected)
        assert replay.has_layout or example[0] == 1 or (is_grad_enabled and sizes[0] == 1)


@pytest.mark.parametrize("make", architectures.ALL)
def test_the_backward_pass_gives_eagers_gradients(make):
    case = make()
    model = case.module.eval()

    def gradients(**inputs):
        first_tensor(model(**inputs)).square().sum().backward()
        return [parameter.grad for parameter in model.parameters()]

    graph = trace(case, gradients)
    assert not graph.missing_operators
    for sizes in OTHER_SIZES:
        inputs = case.inputs(*sizes)
        replay = Replay(graph, inputs.values(), weights_of(graph, model))
        torch.testing.assert_close(replay.outputs, gradients(**inputs), atol=1e-3, rtol=1e-3)
        model.zero_grad()


@pytest.mark.parametrize("is_first_step", [True, False], ids=["first", "later"])
@pytest.mark.parametrize("form", [{"foreach": False}, {"foreach": True}, {"fused": True}], ids=str)
def test_a_training_step_of_llama_with_adamw(form, is_first_step):
    case = architectures.llama()
    model, optimizer = case.module, torch.optim.AdamW(case.module.parameters(), lr=0.01, **form)

    def step(input_ids):
        loss = model(input_ids, labels=input_ids).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss, list(model.parameters())

    if not is_first_step:
        step(**case.inputs(2, 4))
    graph = trace(case, step)
    assert not graph.missing_operators
    assert any(node.op.startswith("aten._foreach_addcdiv_") for node in graph.nodes) == bool(form.get("foreach"))
    assert any(node.op.startswith("aten._fused_adamw_") for node in graph.nodes) == ("fused" in form)

    before = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
    for sizes in OTHER_SIZES:
        inputs = case.inputs(*sizes)
        replay = Replay(graph, inputs.values(), weights_of(graph, model, optimizer))
        assert replay.has_layout or sizes[0] == 1
        loss, parameters = step(**inputs)
        torch.testing.assert_close(replay.outputs, [loss, *parameters], atol=1e-3, rtol=1e-3)
        model.load_state_dict(before[0])
        optimizer.state.clear()
        optimizer.load_state_dict(copy.deepcopy(before[1]))


def test_decoding_with_a_cache_of_symbolic_length():
    model = architectures.llama().module.eval()

    def inputs(batch, past):
        with torch.no_grad():
            cache = model(architectures.tokens(batch, past)).past_key_values
        return {"input_ids": architectures.tokens(batch, 1), "past_key_values": cache}

    example = inputs(2, 5)
    shapes = {"input_ids": {0: "batch"}, "past_key_values": {0: "batch", 2: "past"}}
    graph = metatrace.trace(model, (), example, dynamic_shapes=shapes)
    assert example["past_key_values"].get_seq_length() == 5
    assert str(list(graph.values[graph.outputs[-1]].sizes)) == "[batch, 2, past + 1, 8]"

    for sizes in OTHER_SIZES:
        real = inputs(*sizes)
        cached = [tensor for layer in real["past_key_values"].layers for tensor in (layer.keys, layer.values)]
        replay = Replay(graph, [real["input_ids"], *cached], weights_of(graph, model))
        torch.testing.assert_close(replay.outputs[0], model(**real).logits)


def test_nodes_have_their_module_and_their_line():
    case = architectures.llama()
    graph = trace(case, lambda input_ids: case.module(input_ids).logits.sum().backward())
    nodes = [node for node in graph.nodes if node.module == "model.layers.1.mlp.down_proj"]
    assert [node.op for node in nodes].count("aten.mm.default") == 3, "the product and its two gradients"
    file, _, line = nodes[0].source.rpartition(":")
    assert file == transformers.models.llama.modeling_llama.__file__
    with open(file) as source:
        assert "self.down_proj(" in source.readlines()[int(line) - 1]
    assert {node.source for node in nodes} == {nodes[0].source}


LLAMA_8B = """
import torch, transformers, metatrace

config = transformers.LlamaConfig(vocab_size=128256, hidden_size=4096, intermediate_size=14336, num_hidden_layers=32,
                                  num_attention_heads=32, num_key_value_heads=8)
with torch.device("meta"):
    model = transformers.LlamaForCausalLM(config).to(torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters())

def step(ids):
    model(ids, labels=ids).loss.backward()
    optimizer.step()

ids = torch.zeros(8, 4096, dtype=torch.long)
graph = metatrace.trace(step, (ids,), dynamic_shapes=({0: "batch", 1: "seq"},), device="cuda")
assert not graph.missing_operators
print(sum(graph.values[name].numel for name, weight in graph.weights.items() if weight.kind == "parameter"))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def test_llama_8b_traces_in_under_a_gigabyte():
    done = subprocess.run([sys.executable, "-c", LLAMA_8B], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    parameters, kibibytes = map(int, done.stdout.split())
    layer = 2 * 4096 * 4096 + 2 * 4096 * 1024 + 3 * 4096 * 14336 + 2 * 4096
    assert parameters == 32 * layer + 2 * 128256 * 4096 + 4096
    assert kibibytes * 1024 < 10**9
