"""Files that are damaged, foreign, or valid but saved in another way."""

import gzip
import json
import random
import zipfile

import pytest
from archives import edited, graph_of, members_of, node_of, write_zip


def refusal(cli, path):
    done = cli.run("dump", path, status=2)
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"meta-trace: error: {path}: ")
    return line


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>404</html>", "HTML page"),
        (gzip.compress(b"PK", mtime=0), "gunzip"),
        (b"\x08\x09\x12\x07pytorch", "has no graph"),
        (b"notes", "not a .pt2 file"),
        ({"m/data.pkl": b""}, "torch.save checkpoint"),
        ({"m/data.pkl": b"", "m/constants.pkl": b""}, "TorchScript"),
        ({"data.pkl": b"", "constants.pkl": b""}, "TorchScript"),
        ({"serialized_exported_program.json": b'{"schema_version": {"major": 7, "minor": 3}}'}, "2.6 or later"),
        ({"notes.txt": b""}, "it is a zip, but"),
        ({"m/models/model.json": b"[1]"}, "not an exported program"),
        ({"m/models/model.json": b'{"graph_module": '}, "not valid JSON"),
    ],
)
def test_a_foreign_file_is_named(cli, tmp_path, content, words):
    path = tmp_path / "model.pt2"
    write_zip(path, content) if isinstance(content, dict) else path.write_bytes(content)
    assert words in refusal(cli, path)


def test_a_missing_file_and_a_folder(cli, tmp_path):
    assert "No such file" in refusal(cli, tmp_path / "absent.pt2")
    assert "directory" in refusal(cli, tmp_path)


@pytest.mark.parametrize("kept", [3, 1000, 50_000, -1])
def test_a_truncated_file(cli, tiny, tmp_path, kept):
    path = tmp_path / "cut.pt2"
    path.write_bytes(tiny.read_bytes()[:kept])
    assert "cut short" in refusal(cli, path)


def test_a_changed_byte_fails_the_crc(cli, tiny, tmp_path):
    path = tmp_path / "changed.pt2"
    path.write_bytes(tiny.read_bytes().replace(b'"max_val": 4096', b'"max_val": 4097'))
    assert "CRC" in refusal(cli, path)


@pytest.mark.parametrize("graph", [None, {"graph": "changed beyond recognition"}])
def test_a_newer_schema(cli, tiny, tmp_path, graph):
    def change(program):
        program["schema_version"] = {"major": 9, "minor": 1}
        program["graph_module"] = graph or program["graph_module"]

    assert "schema version is 9.1, which is newer" in refusal(cli, edited(tiny, tmp_path / "new.pt2", change))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda p: graph_of(p)["nodes"].reverse(), "not defined before"),
        (lambda p: graph_of(p)["nodes"].append(graph_of(p)["nodes"][-1]), "two values are named"),
        (lambda p: node_of(p, "linear.default")["inputs"].clear(), "the argument 'input' is missing"),
        (lambda p: graph_of(p)["tensor_values"]["tokens"]["strides"].clear(), "the input tokens cannot be read"),
        (lambda p: p["range_constraints"].update(s0={"min_val": 3, "max_val": 2}), "range of s0 is empty"),
    ],
)
def test_a_malformed_graph(cli, tiny, tmp_path, change, words):
    assert words in refusal(cli, edited(tiny, tmp_path / "bad.pt2", change))


def test_other_forms_read_the_same(cli, tiny, tmp_path):
    def reverse_keys(program):
        return json.loads(json.dumps(program), object_hook=lambda fields: dict(reversed(fields.items())))

    members = members_of(tiny)
    finder = {f"__MACOSX/{name.replace('/model.', '/._model.')}": b"\0" for name in members}
    forms = [
        write_zip(tmp_path / "deflated", members, zipfile.ZIP_DEFLATED),
        write_zip(tmp_path / "finder.zip", finder | members),
        write_zip(tmp_path / "flat.pt2", {name.split("/", 1)[1]: data for name, data in members.items()}),
        write_zip(tmp_path / "bare.pt2", {name: data for name, data in members.items() if "/weight_" not in name}),
        edited(tiny, tmp_path / "pretty.pt2", reverse_keys, indent=2),
        edited(tiny, tmp_path / "minor.pt2", lambda p: p["schema_version"].update(minor=99)),
    ]
    expected = cli.dump(tiny)
    for form in forms:
        assert cli.dump(form) == expected, form.name


def test_damage_never_crashes(cli, tiny, tmp_path):
    members = members_of(tiny)
    name = next(name for name in members if name.endswith("models/model.json"))
    rng = random.Random(0)
    statuses = set()
    for _ in range(60):
        text = bytearray(members[name])
        text[rng.randrange(len(text))] = rng.choice(b'0189-"{}[],:\\x')
        statuses.add(cli.run("dump", write_zip(tmp_path / "m.pt2", members | {name: text}), status=None).returncode)
    assert {0, 2} <= statuses <= {0, 1, 2}


@pytest.mark.parametrize("stray", ['"x": [}', '"x": {]', '"x": [1}, "y"', '"x": {"a": 1], 2: 3', '"x"'])
@pytest.mark.parametrize("before", ["inputs", "nodes", "sym_int_values", "target", "metadata", "signature"])
def test_a_field_that_is_looked_for_again_in_broken_json(cli, tiny, tmp_path, stray, before):
    members = members_of(tiny)
    name = next(name for name in members if name.endswith("models/model.json"))
    text = json.dumps(json.loads(members[name]), sort_keys=True).replace(f'"{before}":', f'{stray}, "{before}":', 1)
    assert cli.run("dump", write_zip(tmp_path / "m.pt2", members | {name: text}), status=None).returncode in (0, 2)
