"""An annotated model loads wherever it is written, and no file of weights is harmed."""

import os
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from texts import model_of

import metatrace

ONES = np.ones(500, np.float32)
# Each term has a file of its own.
MODEL = """
    <ir_version: 10, opset_import: ["": 18, "local": 1]>
    g (float[500] x, bool c) => (float[500] y) {
        k = Constant<value = float[1] {0}>()
        b = If(c)<then_branch = t () => (float[500] p) { p = Neg(inner) },
                  else_branch = e () => (float[500] q) { q = Neg(x) }>
        f = local.f(x)
        y = Sum(w, k, b, f) }
    <domain: "local", opset_import: ["": 18]>
    f (a) => (r) { k = Constant<value = float[1] {0}>()  r = Add(a, k) }"""
LOCATIONS = ["m.data", "attribute.bin", "deep/branch.bin", "function.bin"]


def external(folder, name, location, value):
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    (folder / location).write_bytes((ONES * value).tobytes())
    tensor = numpy_helper.from_array(ONES, name)
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    return tensor


@pytest.fixture
def source(tmp_path):
    folder, model = tmp_path / "in", onnx.parser.parse_model(MODEL)
    tensors = [external(folder, *row) for row in zip(["w", "k", "inner", "k"], LOCATIONS, [1, 2, -4, 8], strict=True)]
    model.graph.initializer.append(tensors[0])
    model.graph.node[0].attribute[0].t.CopyFrom(tensors[1])
    model.graph.node[1].attribute[0].g.initializer.append(tensors[2])
    model.functions[0].node[0].attribute[0].t.CopyFrom(tensors[3])
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "out").mkdir()
    return folder / "m.onnx"


def check_loads(path):
    feeds = {"x": ONES * 16, "c": np.array(True)}
    for model in path, onnx.load(path).SerializeToString():
        assert (onnxruntime.InferenceSession(model).run(None, feeds)[0] == 1 + 2 + 4 + 8 + 16).all()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_beside_the_model_nothing_is_copied(cli, source):
    before, output = contents(source.parent), source.with_name("shaped.onnx")
    assert cli.run("annotate", source, "-o", output).stderr == ""
    assert contents(source.parent).keys() - before.keys() == {output}
    check_loads(output)


def test_in_another_folder_the_data_is_copied_once(cli, source, tmp_path):
    source.with_name("m.data").chmod(0o600)
    for name in "a.onnx", "b.onnx":
        assert cli.run("annotate", source, "-o", tmp_path / "out" / name).stderr == ""
        check_loads(tmp_path / "out" / name)
    assert contents(tmp_path / "out").keys() == {tmp_path / "out" / name for name in ["a.onnx", "b.onnx", *LOCATIONS]}
    assert (tmp_path / "out/m.data").stat().st_mode & 0o777 == 0o600


def test_the_data_follows_an_output_that_is_given_as_an_open_file(cli, source, tmp_path):
    with open(tmp_path / "out/m.onnx", "wb") as file:
        command = [cli.path, "annotate", source, "-o", f"/dev/fd/{file.fileno()}"]
        subprocess.run(command, pass_fds=[file.fileno()], check=True)
    check_loads(tmp_path / "out/m.onnx")


def test_other_files_and_links_of_the_same_names_are_left_alone(source, tmp_path):
    out = tmp_path / "out"
    (out / "m.data").write_bytes(bytes(2000))
    (out / "m.onnx.data").write_bytes(b"another model's")
    (out / "attribute.bin").symlink_to(source.with_name("attribute.bin"))
    (out / "deep").symlink_to(source.with_name("deep"))
    os.link(source.with_name("function.bin"), out / "function.bin")
    before = contents(tmp_path)
    metatrace.onnx.infer_shapes_path(source, out / "m.onnx")
    check_loads(out / "m.onnx")
    once = contents(tmp_path)
    metatrace.onnx.infer_shapes_path(source, out / "m.onnx")
    assert before.items() <= once.items() and contents(tmp_path) == once


@pytest.mark.parametrize("output", ["out/m.onnx", "snapshot/shaped.onnx", "snapshot/m.onnx"])
def test_a_model_in_a_hubs_cache(cli, source, tmp_path, output):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "snapshot/deep").mkdir(parents=True)
    for number, name in enumerate(["m.onnx", *LOCATIONS]):
        (tmp_path / "snapshot" / name).symlink_to((source.parent / name).rename(tmp_path / f"blobs/{number}"))
    blobs = contents(tmp_path / "blobs")
    cli.run("annotate", tmp_path / "snapshot/m.onnx", "-o", tmp_path / output)
    assert contents(tmp_path / "blobs") == blobs
    check_loads(tmp_path / output)


@pytest.mark.parametrize("location", LOCATIONS)
def test_the_output_is_none_of_the_data_files(cli, source, tmp_path, location):
    data = source.parent / location
    (tmp_path / "symbolic").symlink_to(data)
    (tmp_path / "folder").symlink_to(source.parent)
    os.link(data, tmp_path / "hard")
    before = contents(tmp_path)
    for output in data, f"out/../in/{location}", f"folder/{location}", "symbolic", "hard":
        assert "keeps its weights in" in cli.run("annotate", source, "-o", output, cwd=tmp_path, status=2).stderr
    with pytest.raises(metatrace.InputError, match="keeps its weights in"):
        metatrace.onnx.infer_shapes_path(source, data)
    assert contents(tmp_path) == before


def test_sparse_data_is_found(cli, tmp_path):
    model = model_of("g (float[500] x) => (y) { y = Add(x, w) }")
    indices = numpy_helper.from_array(np.arange(500), "indices")
    values = external(tmp_path / "in", "w", "sparse.bin", 3)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [500]))
    (tmp_path / "in/m.onnx").write_bytes(model.SerializeToString())
    cli.run("annotate", tmp_path / "in/m.onnx", "-o", tmp_path / "sparse.bin", status=2)
    cli.run("annotate", tmp_path / "in/m.onnx", "-o", tmp_path / "m.onnx")
    assert (tmp_path / "sparse.bin").read_bytes() == (ONES * 3).tobytes()


def test_a_file_outside_the_models_folder_is_not_copied_and_the_failure_leaves_nothing(cli, source, tmp_path):
    data = source.with_name("m.data")
    data.symlink_to(data.rename(tmp_path / "private"))
    assert "outside the model's folder" in cli.run("annotate", source, "-o", tmp_path / "out/m.onnx", status=2).stderr
    assert not [*(tmp_path / "out").iterdir()]


def test_a_model_without_its_data_is_annotated_but_takes_no_other_file_for_it(cli, source, tmp_path):
    source.with_name("m.data").unlink()
    assert "lacks its external data m.data" in cli.run("annotate", source, "-o", tmp_path / "out/m.onnx").stderr
    (tmp_path / "out/m.data").write_bytes(bytes(2000))
    assert "another file of that name" in cli.run("annotate", source, "-o", tmp_path / "out/m.onnx", status=2).stderr
