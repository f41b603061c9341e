"""`python -m metatrace trace`."""

import json
import sys

import measured
import pytest
import steps
import torch
import transformers
from torch import nn

import metatrace
from metatrace.__main__ import main


def blocks():
    return nn.Sequential(*(nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 8)) for _ in range(4)))


class Spare(nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.spare = nn.Linear(8, 8), nn.Linear(100, 100)

    def forward(self, x):
        return self.used(x)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run_it(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["metatrace", "trace", *map(str, arguments), "-o", str(tmp_path / "out.json")])
        assert main() == status, capsys.readouterr().err
        assert (tmp_path / "out.json").exists() == (status == 0)
        return metatrace.load(tmp_path / "out.json") if status == 0 else capsys.readouterr().err

    return run_it


@pytest.fixture
def llama(tmp_path):
    steps.llama_config().save_pretrained(tmp_path / "llama")
    return tmp_path / "llama"


@pytest.mark.parametrize("options", [[], ["--checkpointing"]])
def test_a_config_gives_the_peak_of_a_real_steady_step(run, llama, options):
    formula = run(llama, "--optimizer=adamw", *options).memory().peak_bytes
    step = steps.llama("checkpointing" if options else "training")
    step.run(step.make(2, 9))
    real = measured.peak_of(step.run, step.make(6, 150), step.model, step.optimizer)
    assert formula.evaluate(batch=6, seq=150) == pytest.approx(real, rel=0.01)


@pytest.mark.parametrize(("optimizer", "copies"), [("sgd", 0), ("sgd-momentum", 1), ("adam", 2), ("adamw-fused", 2)])
def test_the_optimizers_state_exists_from_the_start(run, llama, optimizer, copies):
    graph = run(llama, f"--optimizer={optimizer}", "--dtype=bfloat16", "--device=cuda")
    sizes = {"parameter": 0, "optimizer_state": 0}
    for name, weight in graph.weights.items():
        if weight.kind in sizes and graph.values[name].sizes:
            assert (graph.values[name].dtype, graph.values[name].device) == ("bfloat16", "cuda:0")
            sizes[weight.kind] += graph.values[name].numel
    assert sizes["optimizer_state"] == copies * sizes["parameter"]
    assert all(guard.evaluate(batch=batch, seq=4096) for guard in graph.guards for batch in (1, 7))
    ops = {node.op for node in graph.nodes}
    assert {
        "aten._scaled_dot_product_cudnn_attention.default",
        "aten._scaled_dot_product_cudnn_attention_backward.default",
    } <= ops
    assert any(("_fused_" if "fused" in optimizer else "_foreach_") in op for op in ops) and not graph.missing_operators


@pytest.mark.parametrize("optimizer", ["none", "adamw"])
@pytest.mark.parametrize("kind", ["BertForMaskedLM", "T5ForConditionalGeneration", "ViTForImageClassification"])
def test_other_kinds_of_transformers(run, tmp_path, kind, optimizer):
    config = getattr(transformers, kind).config_class(num_hidden_layers=1, architectures=[kind])
    config.save_pretrained(tmp_path / "config")
    graph = run(tmp_path / "config/config.json", f"--optimizer={optimizer}")
    assert "batch" in graph.symbols and graph.memory().is_complete


def test_a_factory_with_autocast_and_checkpointing(run):
    options = ["test_trace_command:blocks", "--input=input=float32[rows, 8]", "--optimizer=sgd", "--autocast=bfloat16"]
    plain, recomputed = run(*options), run(*options, "--checkpointing")
    assert {plain.values[name].dtype for node in plain.nodes if "tanh" in node.op for name in node.outputs} == {
        "bfloat16"
    }
    assert recomputed.memory().peak_bytes.evaluate(rows=10**6) < plain.memory().peak_bytes.evaluate(rows=10**6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["test_trace_command:blocks"], "--input must describe"),
        (["test_trace_command:blocks", "--input=input=2,8"], "NAME=DTYPE[SIZES]"),
        (["test_trace_command:blocks", "--input=input=float32[2,8]", "--device=gpu"], "is no device"),
        (["test_trace_command:blocks", "--input=input=float32[n,8]", "--example=m=3"], "the sizes are n"),
        (["test_trace_command:blocks", "--input=input=float32[n,8]", "--example=n=0"], "NAME=SIZE"),
        (["test_trace_command:blocks", f"--input=input=float32[{10**18},8]"], "overflow"),
        (["test_trace_command:blocks", "--input=input=float32[1,024]"], "is ambiguous"),
        (["test_trace_command:blocks", "--input=input=float32[n,8]", "--example=n=4,096"], "write 4096"),
        (["torch.nn:Linear"], "callable with no arguments"),
        (["./absent"], "No such file"),
        (["test_trace_command:absent"], "has no attribute"),
        (["builtins:dict"], "not a torch.nn.Module"),
        (["no_such_package:make"], "No module named"),
    ],
)
def test_bad_usage_is_named(run, arguments, message):
    assert message in run(*arguments, status=2)


def test_a_config_runs_none_of_its_own_code(run, tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    assert "is no Transformers config" in run(tmp_path, status=2)
    assert not (tmp_path / "ran").exists()


def test_sizes_that_the_model_refuses(run):
    assert "aten.linear" in run("test_trace_command:blocks", "--input=input=float32[2,9]", status=1)
    assert torch.is_grad_enabled()


SMALL = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 8, "vocab_size": 99}


def config_of(folder, kind, encoding="utf-8", **fields):
    (folder / "config.json").write_text(json.dumps({"model_type": kind, **SMALL, **fields}), encoding)
    return folder


def test_a_parameter_without_a_gradient_has_no_state(run):
    graph = run("test_trace_command:Spare", "--input=x=float32[n,8]", "--optimizer=adam")
    assert {weight.target.split(".")[0] for weight in graph.weights.values() if weight.kind == "optimizer_state"} == {
        "used"
    }


def test_an_example_picks_the_side_of_a_sliding_window(run, tmp_path):
    config = config_of(tmp_path, "mistral", sliding_window=1024)
    assert run(config).diagnose({"input_ids": (2, 4096)})
    assert not run(config, "--example=seq=2048").diagnose({"input_ids": (2, 4096)})


def test_learned_positions_limit_the_length(run, tmp_path):
    graph = run(config_of(tmp_path, "gpt2", "utf-8-sig", n_positions=48))
    (point,) = graph.with_inputs({"input_ids": (1, "seq")}).fit("1GiB").points
    assert (point.sizes, point.limit) == ({"seq": 48}, "guards")


@pytest.mark.parametrize("optimizer", ["none", "adamw"])
def test_experts_on_a_gpu_that_is_not_there(run, tmp_path, optimizer):
    graph = run(config_of(tmp_path, "mixtral"), "--device=cuda", "--dtype=bfloat16", f"--optimizer={optimizer}")
    assert graph.memory().is_complete
    assert all(node.module.startswith(("model", "lm_head")) for node in graph.nodes if node.module)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"quantization_config": {"quant_method": "gptq", "bits": 4}}, "quantization_config"),
        ({"architectures": ["LlamaForNothing"]}, "LlamaForNothing"),
        ({"hidden_act": "relv"}, "relv"),
        ({"hidden_size": "64"}, "hidden_size"),
    ],
)
def test_a_config_that_cannot_be_built_is_named(run, tmp_path, fields, message):
    assert message in run(config_of(tmp_path, "llama", **fields), status=2)


def test_options_as_people_type_them(run):
    flags = "--dtype=FP16", "--autocast=torch.bfloat16", "--device=CPU", "--optimizer=SGD", "--example=n=4.0"
    graph = run("test_trace_command:blocks", "--input=input=half[2xnx8]", *flags)
    assert {graph.values[name].dtype for name in (*graph.inputs, *graph.weights)} == {"float16"}
    assert [*map(str, graph.values["input"].sizes)] == ["2", "n", "8"]


@pytest.mark.parametrize(
    ("model", "output"),
    [
        (".", "config.json"),
        (".", "model.safetensors"),
        (".", "chat_template.jinja"),
        ("config.json", "link"),
        ("own_factory:make", "model.safetensors"),
        ("own_factory:make", "own_factory.py"),
        ("own_factory:make", "width.txt"),
    ],
)
def test_the_output_is_none_of_the_models_files(tmp_path, monkeypatch, capsys, model, output):
    monkeypatch.chdir(config_of(tmp_path, "llama", "utf-16"))
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("own_factory", None)
    (tmp_path / "model.safetensors").write_bytes(b"weights")
    (tmp_path / "link").hardlink_to("model.safetensors")
    (tmp_path / "chat_template.jinja").write_text("{{ messages }}")
    (tmp_path / "width.txt").write_text("8")
    (tmp_path / "own_factory.py").write_text(
        "import pathlib, torch\nmake = lambda: torch.nn.Linear(int(pathlib.Path('width.txt').read_text()), 2)"
    )
    (tmp_path / "earlier.json").write_text("{}")
    before = (tmp_path / output).read_bytes()
    command = ["metatrace", "trace", model, *(["--input=input=float32[8]"] if ":" in model else []), "-o"]
    for name, status in (output, 2), ("earlier.json", 0):
        monkeypatch.setattr(sys, "argv", [*command, name])
        assert main() == status
    assert "one of the model's own files" in capsys.readouterr().err and (tmp_path / output).read_bytes() == before


def test_an_earlier_graph_is_replaced_whatever_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(config_of(tmp_path, "llama"))
    for dtype in "float32", "float16":
        monkeypatch.setattr(sys, "argv", ["metatrace", "trace", ".", f"--dtype={dtype}", "-o", "step.pt"])
        assert main() == 0
    graph = metatrace.load("step.pt")
    assert graph.values[graph.outputs[0]].dtype == "float16"
