"""`dump`, `check`, `ops` and `call`, on the bundled transformer."""

import json
import subprocess

import pytest
from archives import edited, graph_of, node_of

NAMES = ("--input", "tokens=batch,seq")


def test_names_reach_every_formula(cli, tiny):
    dump = cli.dump(tiny, *NAMES)
    assert dump["symbols"] == {"batch": {"min": 1, "max": 1024}, "seq": {"min": 1, "max": 4096}}
    assert (dump["version"], dump["inputs"], dump["guards"]) == (2, ["tokens"], [])
    last = dump["values"]["select"]["tensor"]
    assert (last["sizes"], last["strides"], last["offset"]) == (["batch", 16], ["16*seq", 1], "16*seq - 16")
    assert dump["values"][dump["outputs"][0]]["tensor"]["sizes"] == ["batch", 64]


def test_a_fixed_symbol_is_gone(cli, tiny):
    assert list(cli.dump(tiny, "--input", "tokens=1,seq")["symbols"]) == ["seq"]
    assert len(cli.dump(tiny, "--input", "tokens=_,9")["symbols"]) == 1
    assert cli.dump(tiny, "--input", "tokens=n,n")["values"]["embedding"]["tensor"]["sizes"] == ["n", "n", 16]
    assert cli.dump(tiny, "--input", "tokens=[2, 9]")["symbols"] == {}


def test_tied_weights_share_a_storage(cli, tiny):
    dump = cli.dump(tiny)
    storages = {weight["target"]: dump["values"][name]["tensor"]["storage"] for name, weight in dump["weights"].items()}
    assert storages["head.weight"] == storages["embedding.weight"]
    assert len(set(storages.values())) == len(storages) - 1


def test_a_node_has_its_arguments_module_and_line(cli, tiny):
    node = next(node for node in cli.dump(tiny)["nodes"] if node["module"] == "layers.0.attention.query")
    weight = "p_layers_0_attention_query_weight"
    assert (node["op"], node["inputs"], node["outputs"]) == ("aten.linear.default", ["rms_norm", weight], ["linear"])
    assert node["args"] == {"input": {"value": "rms_norm"}, "weight": {"value": weight}, "bias": None}
    file, line = node["source"].split(":")
    assert "self.query(x)" in (tiny.parent / file).read_text().splitlines()[int(line) - 1]


def test_text_starts_with_inputs_and_narrows_to_a_module(cli, tiny):
    text = cli.run("dump", tiny, *NAMES, "--module", "0.mlp").stdout
    assert text.startswith("inputs:\n  tokens: int64[batch, seq] strides [seq, 1] offset 0 storage 0\n\noutputs:\n")
    assert "-> gelu: float32[batch, seq, 64] strides [64*seq, 64, 1] offset 0" in text
    assert "aten.scaled_dot_product_attention" not in text and "mlp_norm" not in text
    assert [node["op"].split(".")[1] for node in cli.dump(tiny, "--module=mlp")["nodes"]] == [
        "linear",
        "gelu",
        "linear",
    ]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--input=tokens=2,4097"], 1, "dimension 1 of tokens cannot be 4097"),
        (["--input=tokens=2"], 2, "tokens takes 2 sizes"),
        (["--input=token=2,3"], 2, "the inputs are: tokens"),
        (["--input=tokens"], 2, "NAME=SIZES"),
        (["--input=tokens=2,-3"], 2, "negative"),
        (["--input=tokens=2,min"], 2, "'min'"),
        (["--input=tokens=2,99999999999999999999"], 2, "64-bit"),
        (["--module=layers.7"], 2, "paths here look like layers.0"),
        (["--format=yaml"], 2, "--format"),
    ],
)
def test_bad_options(cli, tiny, arguments, status, words):
    done = cli.run("dump", tiny, *arguments, status=status)
    assert words in done.stderr and done.stdout == ""


def test_a_shape_error_names_the_line_the_operands_and_the_symbols(cli, tiny, tmp_path):
    def widen(program):
        graph_of(program)["tensor_values"]["p_layers_0_attention_query_weight"]["sizes"][1] = {"as_int": 17}

    first, *rest = cli.run("check", edited(tiny, tmp_path / "m.pt2", widen), *NAMES, status=1).stderr.splitlines()
    assert first.startswith("tiny_transformer.py:") and ": error: aten.linear.default (node linear): " in first
    assert "16 and 17" in first
    assert rest[0] == "  input: float32[batch, seq, 16]    from rms_norm"
    assert "  note: seq is dimension 1 of tokens, 1 <= seq <= 4096" in rest


def test_check_lists_where_the_record_differs(cli, tiny, tmp_path):
    def spoil(program):
        graph_of(program)["tensor_values"]["gelu"]["strides"][2] = {"as_int": 2}

    assert "agrees with every inferred value" in cli.run("check", tiny, "--input=tokens=3,7").stdout
    done = cli.run("check", edited(tiny, tmp_path / "m.pt2", spoil), "--input=tokens=3,7", "--format=json", status=1)
    difference = {"value": "gelu", "field": "strides", "in_record": "[448, 64, 2]", "inferred": "[448, 64, 1]"}
    assert json.loads(done.stdout)["differences"] == [difference]


def test_without_a_rule_or_a_record_a_value_is_unknown(cli, tiny, tmp_path):
    def forget(program):
        node_of(program, "gelu.default")["target"] = "torch.ops.mine.act.default"
        del graph_of(program)["tensor_values"]["gelu"]

    values = cli.dump(edited(tiny, tmp_path / "m.pt2", forget))["values"]
    assert values["gelu"] == {"unknown": "there is no rule for mine.act.default"}
    assert values["linear_4"]["recorded"] is True
    assert "recorded" not in values["select"]


def test_ops_lists_rules_and_control_operators(cli):
    lines = cli.run("ops").stdout.splitlines()
    assert "aten.mm.default(Tensor self, Tensor mat2) -> Tensor" in lines
    listed = json.loads(cli.run("ops", "--format", "json").stdout)["operators"]
    assert [entry["name"] + entry["schema"] for entry in listed] == lines
    assert any("cond" in entry["name"] for entry in listed if not entry["name"].startswith("aten."))


def test_ops_says_what_a_model_lacks(cli, tiny, tmp_path):
    assert "missing" not in cli.run("ops", tiny).stdout
    model = edited(
        tiny, tmp_path / "m.pt2", lambda p: node_of(p, "gelu.default").update(target="torch.ops.my.act.default")
    )
    assert "missing nodes:\n       1  my.act.default  # there is no rule" in cli.run("ops", model, status=1).stdout
    uses = json.loads(cli.run("ops", model, "--format", "json", status=1).stdout)["uses"]
    assert [(use["name"], use["missing_count"]) for use in uses if "reason" in use] == [("my.act.default", 1)]
    assert sum(use["node_count"] for use in uses) == len(cli.dump(model)["nodes"])


def test_a_guard_that_cannot_be_read_is_reported(cli, tiny, tmp_path):
    guards = ["__import__('os').system('true') == 0", "L['tokens'].size()[1] % 2 == 0"]
    dump = cli.dump(edited(tiny, tmp_path / "m.pt2", lambda p: p.update(guards_code=guards)), *NAMES)
    assert dump["guards"] == ["seq % 2 == 0"]
    assert len(dump["warnings"]) == 1 and "is not checked" in dump["warnings"][0]


def test_names_stay_text(cli, tiny, tmp_path):
    name = 'a"b\\\x1b[31m\u00e9\n\U0001f600\x9b'
    path = edited(tiny, tmp_path / "m.pt2", lambda p: json.loads(json.dumps(p).replace('"gelu"', json.dumps(name))))
    assert cli.dump(path)["values"][name]["tensor"]["sizes"][2] == 64
    text = cli.run("dump", path).stdout
    assert "\x1b" not in text and 'a"b\\\\u001b[31m\u00e9\\u000a' in text


def test_output_that_cannot_be_written_is_an_error(cli, tiny):
    with open("/dev/full", "w") as full:
        done = subprocess.run([cli.path, "dump", tiny], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "cannot be written" in done.stderr


def test_call_answers_each_line_and_goes_on(cli):
    def request(op, *sizes):
        tensors = [{"tensor": {"dtype": "float32", "sizes": size, "storage": 7 + i}} for i, size in enumerate(sizes)]
        return json.dumps({"op": op, "args": tensors})

    lines = [request("aten.t.default", ["n", 3]), "{", "", request("aten.mm.default", [2, 3], [4, 5])]
    lines += [request("my.op.default"), request("aten.mm.default", [2, "k"], ["2*n", 5])]
    view, broken, error, unsupported, product = map(
        json.loads, cli.run("call", input="\r\n".join(lines)).stdout.splitlines()
    )
    expected = {"dtype": "float32", "sizes": [3, "n"], "strides": [1, 3], "offset": 0, "device": "cpu", "storage": 7}
    assert view["out"] == [{"tensor": expected}]
    assert "not JSON" in broken["error"] and "3 and 4" in error["error"] and "my.op" in unsupported["unsupported"]
    assert product["guards"] == ["k == 2*n"] and product["out"][0]["tensor"]["storage"] not in (7, 8)


def test_call_refuses_a_misspelt_key(cli):
    tensor = {"tensor": {"dtype": "float32", "sizes": [2, 3], "stride": [1, 2]}}
    answer = cli.run("call", input=json.dumps({"op": "aten.t.default", "args": [tensor]})).stdout
    assert json.loads(answer) == {"error": "bad request: a tensor cannot have the field 'stride'", "kind": "input"}


def test_help_has_examples(cli):
    for command in [], ["dump"], ["check"], ["call"]:
        assert "Example" in cli.run(*command, "--help").stdout
    assert "Usage" in cli.run(status=2).stderr
