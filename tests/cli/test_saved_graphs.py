"""Saved graphs through the program. tests/serialize has the round trips and the damage."""

import json
from pathlib import Path

import pytest

# It was written from `graphWithEverything`, with x=rows,_. Never write it again: a new version gets a new file.
VERSION_1 = Path(__file__).resolve().parents[1] / "serialize/version-1.json"


def test_a_version_1_file_opens_whole(cli):
    dump = cli.dump(VERSION_1, "--input", "x=7,4", "--input", "k=2")
    values = dump["values"]
    tensors = {name: value["tensor"] for name, value in values.items() if "tensor" in value}

    assert dump["inputs"] == ["x", "k"]
    assert {name: (weight["kind"], weight["target"]) for name, weight in dump["weights"].items()} == {
        "w": ("parameter", "head.weight"),
        "tied": ("buffer", "embed.weight"),
        "w_grad": ("gradient", "head.weight"),
        "w_avg": ("optimizer_state", "head.weight.exp_avg"),
        "three": ("constant", ""),
    }
    assert tensors["w"]["storage"] == tensors["tied"]["storage"] != tensors["w_grad"]["storage"]
    assert dump["output_roles"][2] == {"kind": "buffer_mutation", "target": "embed.weight"}
    assert dump["returns"][3:] == [{"value": "opaque"}, None, 14]
    assert dump["warnings"] == ["a hook was skipped"]
    assert [(node["module"], node["source"]) for node in dump["nodes"][1:3]] == [
        ("head", "model.py:3"),
        ("tail", "model.py:9"),
    ]

    assert tensors["linear"]["sizes"] == [7, 2] and tensors["linear"]["requires_grad"]
    assert dump["has_lifetimes"] and values["linear"]["dropped_at"] == 2
    assert tensors["zeros"]["sizes"] == ["u0 + 1", 3, 2]
    assert tensors["chosen"]["sizes"] == [7, 4]
    assert tensors["region"]["requires_grad"]

    assert dump["missing_operators"] == {"my.opaque.default": 1}
    assert values["opaque"]["recorded"]
    assert tensors["opaque"].items() >= {"sizes": [4, 4], "offset": 7, "device": "cuda:1", "conj": True}.items()
    assert values["unknown"] == {"unknown": "there is no rule for my.opaque.default"}
    assert dump["nodes"][-1]["args"]["a"][:2] == ['"naïve"\n', {"dtype": "bfloat16"}]


def test_a_version_1_file_keeps_its_conditions(cli):
    dump = cli.dump(VERSION_1)
    assert dump["symbols"]["rows"] == {"min": 1, "max": 64}
    assert "rows != 5" in dump["guards"]
    assert "the model's own branch" in cli.run("dump", VERSION_1, "--input", "x=5,4", status=1).stderr
    assert "layouts may differ" in cli.run("dump", VERSION_1, "--input", "x=1,4").stderr
    assert "linear: the file records sizes [rows, 3]" in cli.run("check", VERSION_1, status=1).stdout


def test_the_text_dump_shows_lifetimes_and_the_kinds_of_input(cli):
    text = cli.run("dump", VERSION_1).stdout
    assert "requires_grad, dropped after item\n" in text
    assert "\ngradients at the start:\n  w_grad: float32[2, 4]" in text
    assert "\noptimizer state at the start:\n  w_avg: float32[2, 4]" in text


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: "\n" + text.replace("\n", "\r\n"),
        lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True, ensure_ascii=False),
    ],
    ids=["byte order mark", "crlf", "reformatted"],
)
def test_other_forms_read_the_same(cli, tmp_path, change):
    path = tmp_path / "graph.pt2"
    path.write_bytes(change(VERSION_1.read_text()).encode())
    assert cli.dump(path) == cli.dump(VERSION_1)


def test_a_pipe_is_read(cli):
    assert cli.run("dump", "/dev/stdin", input=VERSION_1.read_text()).stdout == cli.run("dump", VERSION_1).stdout


def test_other_json_is_named(cli, tiny, tmp_path):
    path = tmp_path / "other.json"
    for content, words in [
        (json.dumps(cli.dump(tiny)).encode(), "output of meta-trace dump"),
        (b'{"graph_module": {}}', "one member of a .pt2 file"),
        (b'{"hidden_size": 64}', "not a graph that meta-trace saved"),
    ]:
        path.write_bytes(content)
        assert words in cli.run("dump", path, status=2).stderr


def test_an_oversized_file_is_refused(cli, tmp_path):
    path = tmp_path / "large.json"
    with path.open("wb") as file:
        file.write(VERSION_1.read_bytes())
        file.truncate(2**30 + 1)  # The rest is a hole, which takes no space.
    assert "larger than 1 GiB" in cli.run("dump", path, status=2).stderr
