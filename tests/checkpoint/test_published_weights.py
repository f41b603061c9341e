"""`check --weights` on checkpoints as they are published, against `from_pretrained`."""

import json
import sys
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

import metatrace
from metatrace.__main__ import main

IDS = torch.ones(2, 4, dtype=torch.int64)
STALE_T5 = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"


def checked(cli, model, weights):
    done = cli.run("check", model, "--weights", weights, "--format=json", status=None)
    answer = json.loads(done.stdout)
    found = answer["weights_check"]
    assert done.returncode == (1 if not found["fits"] else 3 if answer["missing_operators"] else 0)
    return found


def gpt2(layers=1):
    sizes = {"n_embd": 8, "n_head": 2, "n_positions": 8, "vocab_size": 11, "use_cache": False}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=layers, **sizes)).eval()


def t5():
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 16, "num_heads": 2, "vocab_size": 11, "use_cache": False}
    return transformers.T5ForConditionalGeneration(transformers.T5Config(num_layers=1, **sizes)).eval()


def published_gpt2(layers=1):
    masks = {f"h.{layer}.attn.bias": torch.ones(1, 1, 8, 8) for layer in range(layers)}
    return gpt2(layers).transformer.state_dict() | masks


def published_t5():
    state = {key: value for key, value in t5().state_dict().items() if "embed_tokens" not in key and "head" not in key}
    return state | {STALE_T5: torch.ones(32, 2)}


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(("make", "published"), [(gpt2, published_gpt2), (t5, published_t5)])
def test_an_exported_model_takes_what_from_pretrained_takes(cli, tmp_path, make, published, device):
    with torch.device(device):
        model = make()
    ids = {name: IDS.to(device).clone() for name in ["input_ids", "decoder_input_ids"][: 1 + (make is t5)]}
    torch.export.save(torch.export.export(model, (), ids), tmp_path / "model.pt2")
    model.config.save_pretrained(tmp_path)
    save_file(published(), tmp_path / "model.safetensors")
    assert not any(type(model).from_pretrained(tmp_path, output_loading_info=True)[1].values())
    assert checked(cli, tmp_path / "model.pt2", tmp_path / "model.safetensors")["fits"]


def test_a_heads_tied_bias_on_the_meta_device(cli, tmp_path):
    config = transformers.BertConfig(vocab_size=11, hidden_size=8, num_attention_heads=2, num_hidden_layers=1)
    transformers.BertForMaskedLM(config).save_pretrained(tmp_path)
    with torch.device("meta"):
        model = transformers.BertForMaskedLM(config).eval()
    torch.export.save(torch.export.export(model, (IDS.to("meta"),)), tmp_path / "model.pt2")
    assert checked(cli, tmp_path / "model.pt2", tmp_path / "model.safetensors")["fits"]


def test_reading_a_childs_weight_is_no_tie(cli, tmp_path):
    class Student(torch.nn.Linear):
        def forward(self, x):
            return x @ self.teacher.weight

    with torch.device("meta"):
        model = torch.nn.Sequential(Student(2, 2, bias=False))
        model[0].teacher = torch.nn.Linear(2, 2, bias=False)
        torch.export.save(torch.export.export(model, (torch.ones(2, 2),)), tmp_path / "model.pt2")
    save_file({"0.teacher.weight": torch.ones(2, 2)}, tmp_path / "s")
    assert checked(cli, tmp_path / "model.pt2", tmp_path / "s")["missing"] == ["0.weight"]


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    path = tmp_path_factory.mktemp("gpt2") / "graph.json"
    metatrace.trace(gpt2(), (IDS,)).save(path)
    return path


@pytest.mark.parametrize(
    ("changes", "field", "key"),
    [
        ({"h.0.ln_1.bias": None}, "missing", "transformer.h.0.ln_1.bias"),
        ({"wte.weight": None}, "missing", "lm_head.weight"),
        ({"wpe.weight": torch.ones(9, 8)}, "mismatched", "transformer.wpe.weight"),
        ({"lm_head.weight": torch.ones(12, 8)}, "mismatched", "lm_head.weight"),
        ({"h.0.attn.bias": torch.ones(8)}, "unexpected", "h.0.attn.bias"),
        ({"h.0.attn.q_norm.weight": torch.ones(8)}, "unexpected", "h.0.attn.q_norm.weight"),
        (published_gpt2(2), "unexpected", "h.1.ln_1.weight"),
    ],
)
def test_a_checkpoint_of_another_model_does_not_fit(cli, tmp_path, traced, changes, field, key):
    save_file(
        {name: value for name, value in (published_gpt2() | changes).items() if value is not None}, tmp_path / "s"
    )
    found = checked(cli, traced, tmp_path / "s")
    assert not found["fits"] and key in [each["key"] if field == "mismatched" else each for each in found[field]]


def test_former_names_and_a_buffer_with_a_default(cli, tmp_path):
    module = torch.nn.Sequential()
    module.conv = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv1d(2, 2, 1))
    module.LayerNorm = torch.nn.LayerNorm(3)
    module.register_buffer("final_logits_bias", torch.zeros(3))
    metatrace.trace(module, (torch.ones(1, 2, 3),)).save(tmp_path / "graph.json")
    sizes = {"conv.weight_g": (2, 1, 1), "conv.weight_v": (2, 2, 1), "conv.bias": 2}
    sizes |= {"LayerNorm.gamma": 3, "LayerNorm.beta": 3}
    save_file({key: torch.ones(size) for key, size in sizes.items()}, tmp_path / "s")
    found = checked(cli, tmp_path / "graph.json", tmp_path / "s")
    assert (found["fits"], len(found["renamed"]), found["defaulted"]) == (True, 4, ["final_logits_bias"])


@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-t5/t5-small", "google-bert/bert-base-uncased"])
def test_a_published_checkpoint_fits_its_own_config(cli, tmp_path, monkeypatch, name):
    try:
        config, weights = (Path(hf_hub_download(name, file)) for file in ("config.json", "model.safetensors"))
    except OSError as error:
        pytest.skip(f"the model hub cannot be reached: {error}")
    monkeypatch.setattr(sys, "argv", ["metatrace", "trace", str(config), "-o", str(tmp_path / "graph.json")])
    assert main() == 0
    assert checked(cli, tmp_path / "graph.json", weights)["fits"]
