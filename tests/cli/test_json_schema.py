"""Every command's JSON against `meta-trace schema`. `conftest.Program` validates each answer that passes through it."""

import collections
import json
import re
import struct
from pathlib import Path

import jsonschema
import pytest
from archives import edited, graph_of, node_of

SAVED = sorted((Path(__file__).resolve().parents[1] / "serialize").glob("version-*.json"))
NAMED = "--input=tokens=batch,seq"
JSON = "--format=json"


def schema_of(cli, *command):
    return json.loads(cli.run("schema", *command).stdout)


def commands_of(cli, *parent):
    """Each command that has no others under it, with its help."""
    text = cli.run(*parent, "--help").stdout
    listed = re.search(r"^subcommands:\n((?:  .*\n)+)", text, re.MULTILINE | re.IGNORECASE)
    if not listed:
        return {parent: text}
    names = re.findall(r"^  (\S+)", listed[1], re.MULTILINE)
    return {command: page for name in names for command, page in commands_of(cli, *parent, name).items()}


def json_commands(cli):
    found = {command for command, page in commands_of(cli).items() if re.search(r"--format TEXT:\{[a-z,]*json", page)}
    assert {("dump",), ("checkpoint", "list")} <= found
    return found | {("call",)}


def test_every_command_that_prints_json_has_a_schema(cli):
    with_json = json_commands(cli)
    for command in with_json:
        jsonschema.Draft202012Validator.check_schema(schema_of(cli, *command))
    for command in commands_of(cli).keys() - with_json:
        assert "no command that prints JSON" in cli.run("schema", *command, status=2).stderr
    assert schema_of(cli, "checkpoint")["$defs"].keys() >= {"Listing", "Diff"}


def safetensors(path, **tensors):
    header, data = {}, b""
    for key, values in tensors.items():
        header[key] = {"dtype": "F32", "shape": [len(values)], "data_offsets": [len(data), len(data) + 4 * len(values)]}
        data += struct.pack(f"<{len(values)}f", *values)
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def widen(program):
    graph_of(program)["tensor_values"]["p_layers_0_attention_query_weight"]["sizes"][1] = {"as_int": 17}


def test_every_kind_of_answer_meets_its_schema(cli, tiny, tmp_path):
    first = safetensors(tmp_path / "a.safetensors", w=[1, 2], b=[0])
    second = safetensors(tmp_path / "b.safetensors", w=[1, float("inf")], c=[0])
    broken = edited(tiny, tmp_path / "broken.pt2", widen)
    opaque = edited(
        tiny, tmp_path / "m.pt2", lambda p: node_of(p, "gelu.default").update(target="torch.ops.my.act.default")
    )
    runs = [
        (0, "dump", tiny, NAMED),
        *((0, "dump", path) for path in SAVED),
        (1, "dump", broken),
        (0, "check", tiny),
        (3, "check", opaque),
        (1, "check", tiny, "--weights", first),
        (1, "check", tiny, "--input=tokens=2,5000"),
        (2, "check", tiny, broken, tmp_path / "absent"),
        (0, "memory", tiny, NAMED),
        (1, "memory", tiny, broken),
        (0, "fit", tiny, NAMED, "--budget=1MiB"),
        (1, "fit", tiny, NAMED, "--budget=1"),
        (3, "fit", opaque, NAMED, "--budget=1MiB"),
        (0, "sweep", tiny, NAMED, "--grid=batch=1", "--grid=seq=2,5000"),
        (0, "explain", tiny, "linear_3"),
        *((0, "explain", path) for path in SAVED),
        (0, "buffers", tiny),
        (0, "buffers", tiny, "--input=tokens=2,3"),
        (0, "ops"),
        (1, "ops", opaque),
        (0, "checkpoint", "list", first, "--sha256"),
        (1, "checkpoint", "diff", first, second),
        (0, "checkpoint", "verify", first),
        (0, "checkpoint", "plan", first, "--ranks=2"),
        (0, "checkpoint", "convert", first, tmp_path / "c.pt", "--to=torch"),
    ]
    whole = schema_of(cli)
    kinds = [choice["$ref"] for choice in whole["anyOf"]]
    validators = {kind: jsonschema.Draft202012Validator({"$ref": kind, "$defs": whole["$defs"]}) for kind in kinds}
    seen, commands = set(), {("call",)}
    for status, *words in runs:
        output = cli.run(*words, JSON, status=status).stdout
        cli.validate([*map(str, words), JSON], output)
        (kind,) = [kind for kind, validator in validators.items() if validator.is_valid(json.loads(output))]
        seen.add(kind)
        commands.add(tuple(words[: 2 if words[0] == "checkpoint" else 1]))
    assert seen == set(kinds) - {"#/$defs/CallAnswer"}
    assert commands == json_commands(cli)


def test_every_kind_of_answer_to_a_call_meets_its_schema(cli):
    def request(op, *sizes):
        return json.dumps({"op": op, "args": [{"tensor": {"dtype": "float32", "sizes": each}} for each in sizes]})

    lines = [
        request("aten.t.default", [2, 3]),
        request("aten.nonzero.default", ["n"]),
        request("aten.item.default", []),
    ]
    lines += [request("aten.mm.default", [2, 3], [4, 5]), "{", request("my.op.default")]
    plain, symbolic, real, refused, malformed, unknown = map(
        json.loads, cli.run("call", input="\n".join(lines)).stdout.splitlines()
    )
    assert [*plain] == ["out"] and symbolic["facts"] and [*unknown] == ["unsupported"]
    assert [symbol.get("is_float") for symbol in real["symbols"].values()] == [True]
    assert (refused["kind"], malformed["kind"]) == ("shape", "input")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda dump: dump.update(extra=1),
        lambda dump: dump.pop("guards"),
        lambda dump: dump.update(version=1),
        lambda dump: dump["nodes"][0].pop("name"),
        lambda dump: dump["nodes"][0]["args"].update(weight={"value": "w", "dtype": "int64"}),
        lambda dump: dump["values"]["tokens"]["tensor"].update(sizes=[2.5, 1]),
        lambda dump: dump["symbols"]["batch"].update(example=2),
    ],
)
def test_the_schema_is_strict(cli, tiny, spoil):
    dump = cli.dump(tiny, NAMED, "--module=embedding")
    spoil(dump)
    assert not jsonschema.Draft202012Validator(schema_of(cli, "dump")).is_valid(dump)


def shape_of(schema):
    """What a reader must know to take a value apart. Null is no shape, and an integer is a formula that is constant."""
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2].replace("Formula", "integer")
    if "anyOf" in schema:
        return " or ".join(sorted({shape_of(choice) for choice in schema["anyOf"]} - {"null"}))
    if schema["type"] == "array":
        return f"list of {shape_of(schema['items'])}"
    return f"map to {shape_of(schema['additionalProperties'])}" if schema["type"] == "object" else schema["type"]


def test_one_name_has_one_shape(cli):
    shapes = collections.defaultdict(set)
    for definition in schema_of(cli)["$defs"].values():
        for name, field in definition.get("properties", {}).items():
            assert field["description"].endswith(".")
            shapes[name] |= {shape_of(field)} - {"null"}
    assert (shapes["symbols"], shapes["guards"]) == ({"map to SymbolRange"}, {"list of string"})
    assert shapes["node"] == shapes["failing_node"] == {"NodeInfo"}
    # A tensor's sizes go by position, and those of a point by symbol. Too many programs read each to rename either.
    assert {name: found for name, found in shapes.items() if len(found) > 1} == {
        "sizes": {"list of integer", "map to integer"}
    }


def test_a_shape_error_has_its_node_operands_and_line(cli, tiny, tmp_path):
    broken = edited(tiny, tmp_path / "m.pt2", widen)
    done = cli.run("memory", broken, NAMED, JSON, status=1)
    error = json.loads(done.stdout)
    assert (error["kind"], error["error"] + "\n") == ("shape", done.stderr)
    assert error["reason"].endswith("16 and 17") and "linear" not in error["reason"]
    assert [error["node"][key] for key in ("name", "op", "module")] == [
        "linear",
        "aten.linear.default",
        "layers.0.attention.query",
    ]
    assert error["operands"] == [
        {"parameter": "input", "value": "rms_norm", "type": "float32[batch, seq, 16]"},
        {"parameter": "weight", "value": "p_layers_0_attention_query_weight", "type": "float32[16, 17]"},
    ]
    lines = (tiny.parent / error["location"]["file"]).read_text().splitlines()
    assert "self.query(x)" in lines[error["location"]["line"] - 1]
    refusal = json.loads(cli.run("check", broken, NAMED, JSON, status=1).stdout)
    assert refusal == error | {"failing_node": error["node"], "without_guard": None, "nearest": []}


def test_a_guard_that_refuses_sizes_says_which_node_would_fail(cli, tiny, tmp_path):
    def change(program):
        widen(program)
        program["guards_code"] = ["L['tokens'].size()[1] % 2 == 0"]

    refusal = json.loads(
        cli.run("check", edited(tiny, tmp_path / "m.pt2", change), "--input=tokens=2,3", JSON, status=1).stdout
    )
    assert (refusal["kind"], refusal["node"], refusal["without_guard"]["kind"]) == ("guard", None, "shape")
    assert refusal["failing_node"]["name"] == "linear"


@pytest.mark.parametrize(
    ("words", "status", "kind", "text"),
    [
        (["dump", "TINY", "--input=tokens=2,5000"], 1, "sizes", "cannot be 5000"),
        (["dump", "TINY", "--input=tokens"], 2, "input", "NAME=SIZES"),
        (["dump", "TINY", "--no-such-option"], 2, "input", "--no-such-option"),
        (["fit", "TINY", "--budget"], 2, "input", "--budget"),
        (["memory"], 2, "input", "model is required"),
        (["buffers", "absent\x1b.pt2"], 2, "input", "absent\x1b.pt2"),
        (["checkpoint", "list", "absent"], 2, "input", "absent"),
    ],
)
def test_an_error_is_json_when_json_was_asked_for(cli, tiny, words, status, kind, text):
    at = 2 if words[0] == "checkpoint" else 1
    words = [tiny if word == "TINY" else word for word in words]
    done = cli.run(*words[:at], "--format", "json", *words[at:], status=status)
    error = json.loads(done.stdout)
    assert (error["kind"], error["node"], error["operands"], error["location"]) == (kind, None, [], None)
    assert text in error["reason"] and "error: " in done.stderr
    assert cli.run(*words, status=status).stdout == ""
