"""A saved graph or a dump can be passed on, and saving harms no input."""

import importlib
import json
import os
import shutil
import sys

import numpy as np
import onnx
import pytest
import torch

import metatrace

LAYER = """
import torch

class Layer(torch.nn.Module):
    def forward(self, x):
        return x.relu() if x.shape[0] > 2 else x
"""


@pytest.fixture(params=["lib/python3.11/site-packages", "usr/lib/python3/dist-packages", "my work/checkout/src"])
def layer(request, tmp_path, monkeypatch):
    package = tmp_path / "alice" / request.param / "a_library"
    (package / "layers").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "layers/plain.py").write_text(LAYER)
    monkeypatch.syspath_prepend(package.parent)
    yield importlib.import_module("a_library.layers.plain").Layer()
    for name in [name for name in sys.modules if name.startswith("a_library")]:
        del sys.modules[name]


def exported(layer):
    return torch.export.export(layer, (torch.ones(4),), dynamic_shapes=({0: torch.export.Dim.AUTO},))


def by_trace(layer, folder):
    return metatrace.trace(layer, (torch.ones(4),), dynamic_shapes=({0: "n"},))


def by_from_torch(layer, folder):
    return metatrace.from_torch(exported(layer))


def by_compiling(layer, folder):
    torch.compiler.reset()
    torch.compile(layer, backend=(backend := metatrace.CompileBackend()))(torch.ones(4))
    return backend.graphs[0]


def by_pt2(layer, folder):
    torch.export.save(exported(layer), folder / "model.pt2")
    return metatrace.load(folder / "model.pt2")


def passed_on(graph, folder):
    graph.save(folder / "graph.json")
    dumps = graph.to_html(), graph.to_dot(), graph.to_mlir(), graph.to_json(), str(graph), str(graph.memory())
    return (folder / "graph.json").read_text(), *dumps


@pytest.mark.parametrize("make", [by_trace, by_from_torch, by_compiling, by_pt2])
def test_a_librarys_file_is_named_from_its_package_on(layer, make, tmp_path):
    graph = make(layer, tmp_path)
    for text in passed_on(graph, tmp_path):
        assert "a_library/layers/plain.py:6" in text and "/a_library" not in text and "alice" not in text
    assert "alice" not in f"{graph.explain()}{graph.explain().to_json()}{graph.guards_as_c()}"
    file = "a_library/layers/plain.py" if make is by_pt2 else layer.forward.__code__.co_filename
    assert graph.nodes[-1].source == f"{file}:6"
    assert metatrace.load(tmp_path / "graph.json").nodes[-1].source == "a_library/layers/plain.py:6"


def test_a_guard_keeps_its_line(layer, tmp_path):
    by_trace(layer, tmp_path).save(tmp_path / "graph.json")
    (origin,) = metatrace.load(tmp_path / "graph.json").guard_origins
    assert origin.reason == "a_library/layers/plain.py:6: the program branches on it"


@pytest.mark.parametrize(
    ("recorded", "saved"),
    [
        ("/home/bob/.venv/lib/python3.12/site-packages/torch/nn/modules/linear.py", "torch/nn/modules/linear.py"),
        ("/home/bob/conda/lib/python3.12/collections/__init__.py", "collections/__init__.py"),
        (r"C:\Users\Bob Smith\env\Lib\site-packages\timm\layers\mlp.py", "timm/layers/mlp.py"),
        (r"C:\Users\Bob Smith\train.py", "train.py"),
        (".venv/lib/python3.12/site-packages/timm/mlp.py", "timm/mlp.py"),
        ("/Users/bob/secret project/train.py", "train.py"),
        ("../../home/bob/train.py", "train.py"),
        ("/home/bob/bin/train", "train"),
        ("models/gpt.py", "models/gpt.py"),
        ("cell from /home/bob/env/site-packages/a/b.py:1 in f", "cell from a/b.py:1 in f"),
    ],
)
def test_paths_from_another_machine(tmp_path, recorded, saved):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> g (float[n] x) => (y) { y = Relu(x) }')
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=f'File "{recorded}", line 7, in f')
    onnx.save(model, tmp_path / "model.onnx")
    for text in passed_on(metatrace.load(tmp_path / "model.onnx"), tmp_path):
        assert "bob" not in text.lower()
    assert json.loads((tmp_path / "graph.json").read_text())["sources"] == [f"{saved}:7"]


def test_an_older_graph_loses_its_paths_when_it_is_saved_again(tiny, tmp_path):
    metatrace.load(tiny).save(path := tmp_path / "graph.json")
    old = json.loads(path.read_text())
    old["sources"] = [f"/home/bob/{source}" for source in old["sources"]]
    old["warnings"] = ["the external data in /home/bob/data/weights is not read"]
    path.write_text(json.dumps(old))
    metatrace.load(path).save(path)
    assert "bob" not in path.read_text()
    assert metatrace.load(path).warnings == ("the external data in ~/data/weights is not read",)


def test_a_graph_is_not_saved_over_its_model(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(tiny, "model.pt2")
    os.symlink("model.pt2", "link")
    graph = metatrace.load("model.pt2").with_inputs({"tokens": (2, 8)})
    monkeypatch.chdir("/")
    for name in "model.pt2", "link", f"../{tmp_path.name}/model.pt2":
        with pytest.raises(metatrace.InputError, match="it is the model that the graph was loaded from"):
            graph.save(tmp_path / name)
    assert (tmp_path / "model.pt2").read_bytes() == tiny.read_bytes()


def test_a_graph_is_not_saved_over_its_external_data(tmp_path):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> g (float[n] x) => (y) { y = Add(x, w) }')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4096, np.float32), "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    graph = metatrace.load(tmp_path / "model.onnx")
    for path in before:
        with pytest.raises(metatrace.InputError, match="that the graph was loaded from"):
            graph.save(path)
    assert len(before) == 2 and {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    (tmp_path / "other").write_text("old")
    graph.save(tmp_path / "other")
    assert metatrace.load(tmp_path / "other").outputs == ("y",)
