"""`checkpoint list`, `diff` and `plan`, and `check --weights`."""

import collections
import json
import re
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

import metatrace

VERSION_3 = Path(__file__).resolve().parents[1] / "serialize/version-3.json"


def answer(cli, *arguments, status=0):
    return json.loads(cli.run(*arguments, "--format", "json", status=status).stdout)


def test_the_tree_has_sizes_and_folds_layers_that_are_alike(cli, tmp_path):
    layers = {number: {"w": torch.ones(16, 16), "b": torch.ones(16 if number < 11 else 2)} for number in range(12)}
    tied = torch.ones(256, dtype=torch.int8)
    torch.save({"layers": layers, "embed": tied, "head": {"w": tied}, "step\x1b": 7}, tmp_path / "s")

    def shown(*flags):
        lines = cli.run("checkpoint", "list", tmp_path / "s", *flags).stdout.splitlines()
        return [re.sub(r"(?<=\S)  +", " | ", line) for line in lines]

    assert shown() == [
        "26 tensors, 13.20 KiB, on 25 storages, and 1 other value (torch, 1 data file)",
        "",
        "  embed | int8[256] | 256 B",
        "  head.w | int8[256] | 256 B | shares with embed",
        "  layers | 12.70 KiB",
        "    {0..10} | 1.06 KiB | each",
        "      b | float32[16] | 64 B",
        "      w | float32[16, 16] | 1.00 KiB",
        "    11 | 1.01 KiB",
        "      b | float32[2] | 8 B",
        "      w | float32[16, 16] | 1.00 KiB",
        r"  step\u001b | value | 7",
    ]
    assert "  layers | 24 items | 12.70 KiB" in shown("--depth", "1")
    assert shown("--flat")[2] == "  layers.0.w | float32[16, 16] | 1.00 KiB" and len(shown("--flat")) == 29


def test_diff(cli, tmp_path):
    ones = torch.ones(3, 4)
    changed = ones.clone()
    changed[1, 2], changed[2, 0] = 1.5, -1
    first = {"same": ones, "data": ones, "dtype": ones, "sizes": ones, "kind": ones, "value": 1, "gone": 1}
    second = {"same": ones.T.contiguous().T, "data": changed, "dtype": ones.half(), "sizes": ones[0], "kind": 1}
    torch.save(first, tmp_path / "a")
    dcp.save(second | {"value": 2, "new": ones}, checkpoint_id=tmp_path / "b")
    diff = "checkpoint", "diff", tmp_path / "a", tmp_path / "b"
    found = answer(cli, *diff, status=1)
    assert (found["same"], found["only_in_first"], found["only_in_second"]) == (1, ["gone"], ["new"])
    assert [each["key"] == each["field"] for each in found["key_differences"]] == [True] * 5
    assert "data: 2 of 12 elements, by at most 2; first 1 at [1, 2] against 1.5" in cli.run(*diff, status=1).stdout
    assert answer(cli, *diff, "--metadata-only", status=1)["same"] == 3


def test_diff_does_not_call_the_same_what_it_cannot_read(cli, tmp_path):
    for name, size in ("a", 1.0), ("b", 1.0), ("c", 2.0):
        torch.save({"w": (size * torch.eye(3)).to_sparse()}, tmp_path / name)
    assert answer(cli, "checkpoint", "diff", tmp_path / "a", tmp_path / "b")["same"] == 1
    assert answer(cli, "checkpoint", "diff", tmp_path / "a", tmp_path / "c", status=3)["not_compared"] == ["w"]


def test_plan(cli, tmp_path):
    torch.save({"w": torch.ones(12, 10), "step": 1}, tmp_path / "in")
    cli.run("checkpoint", "convert", tmp_path / "in", tmp_path / "four", "--to", "dcp", "--ranks", "4")

    def reads(mesh):
        ranks = answer(cli, "checkpoint", "plan", tmp_path / "four", "--ranks", mesh)["ranks"]
        return [(rank["bytes"], rank["chunk_bytes"], rank["item_count"]) for rank in ranks]

    assert reads("3") == [(160, 240, 3)] * 3
    assert reads("5") == [(120, 120, 2)] * 4 + [(0, 0, 1)]
    assert reads("2:replicate,2:1") == [(240, 480, 5)] * 4
    assert re.search(r"1-3 +120 B", cli.run("checkpoint", "plan", tmp_path / "four", "--ranks", "5").stdout)


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = torch.nn.Embedding(9, 4), torch.nn.BatchNorm1d(4)
        self.head = torch.nn.Linear(4, 9)
        self.head.weight = self.embed.weight
        self.register_buffer("scale", torch.ones(4), persistent=False)

    def forward(self, ids):
        return self.head(self.norm(self.embed(ids)) * self.scale)


@pytest.fixture(scope="module", params=["pt2", "from_torch", "trace"])
def model(request, tmp_path_factory):
    path, module, arguments = tmp_path_factory.mktemp("model") / "model.pt2", Tied().eval(), (torch.arange(3),)
    if request.param == "pt2":
        torch.export.save(torch.export.export(module, arguments), path)
    elif request.param == "from_torch":
        metatrace.from_torch(torch.export.export(module, arguments)).save(path)
    else:
        metatrace.trace(module, arguments).save(path)
    return path


def test_weights_that_fit(cli, tmp_path, model):
    state = Tied().state_dict()
    torch.save(state, tmp_path / "whole")
    assert "The checkpoint fits" in cli.run("check", model, "--weights", tmp_path / "whole").stdout
    for dropped in "head.weight", "embed.weight":
        save_file({key: value for key, value in state.items() if key != dropped}, tmp_path / "untied")
        assert answer(cli, "check", model, "--weights", tmp_path / "untied")["weights_check"]["fits"]


def test_weights_that_do_not_fit(cli, tmp_path, model):
    state = Tied().state_dict() | {
        "extra": torch.ones(1),
        "norm.bias": torch.ones(5),
        "head.bias": torch.ones(9).half(),
    }
    del state["norm.running_var"]
    torch.save(state, tmp_path / "s")
    found = answer(cli, "check", model, "--weights", tmp_path / "s", status=1)["weights_check"]
    assert (found["missing"], found["unexpected"]) == (["norm.running_var"], ["extra"])
    assert [list(each.values()) for each in found["mismatched"]] == [
        ["norm.bias", "sizes", "float32[4]", "float32[5]"],
        ["head.bias", "dtype", "float32[9]", "float16[9]"],
    ]


def test_a_prefix_is_noticed(cli, tmp_path, model):
    state = {f"module._orig_mod.{key}": value for key, value in Tied().state_dict().items()}
    dcp.save({"model": state, "optim": {"step": torch.ones(())}}, checkpoint_id=tmp_path)
    found = answer(cli, "check", model, "--weights", tmp_path)["weights_check"]
    assert (found["checkpoint_prefix"], found["model_prefix"], found["ignored"]) == ("model.module._orig_mod.", "", 1)
    assert "the prefix 'model.module._orig_mod.'" in cli.run("check", model, "--weights", tmp_path).stdout


def test_prefixes_that_do_equally_well_are_named(cli, tmp_path, model):
    state = Tied().state_dict()
    torch.save({"model": state, "ema": {key: value.half() for key, value in state.items()}}, tmp_path / "s")
    found = answer(cli, "check", model, "--weights", tmp_path / "s")["weights_check"]
    assert (found["checkpoint_prefix"], found["other_prefixes"]) == ("model.", ["ema."])
    assert answer(cli, "check", model, "--weights", tmp_path / "s", "--prefix", "ema", status=1)["weights_check"][
        "mismatched"
    ]


def test_another_layers_name_is_no_prefix(cli, tmp_path):
    module = torch.nn.Sequential(collections.OrderedDict(fc=torch.nn.Linear(3, 3)))
    metatrace.trace(module, (torch.ones(3),)).save(tmp_path / "model")
    torch.save(torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 7)).state_dict(), tmp_path / "s")
    found = answer(cli, "check", tmp_path / "model", "--weights", tmp_path / "s", status=1)["weights_check"]
    assert found["missing"] == ["fc.weight", "fc.bias"]


def test_a_version_3_graph_keeps_which_buffers_are_saved(cli, tmp_path):
    """The file was written from a trace of `Tied`. Never write it again: a new version gets a new file."""
    torch.save(Tied().state_dict(), tmp_path / "s")
    assert answer(cli, "check", VERSION_3, "--weights", tmp_path / "s")["weights_check"]["missing"] == []
