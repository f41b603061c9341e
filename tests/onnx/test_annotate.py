"""`meta-trace annotate`, `metatrace.onnx`, and `check` on what a model declares."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from runtime import open_session
from texts import declared, model_of, saved

import metatrace

MODEL = """
    g (float["batch size", n] x, float[m, n] w) => (float[?, ?] z) <float[7, n] y> {
        y = Concat<axis = 0>(x, w)  same = Relu(x)  picked = NonZero(y)
        parts = SplitToSequence(w)  z = Transpose(y) }"""


def test_only_the_value_infos_change(cli, tmp_path):
    model = model_of(MODEL)
    model.doc_string, model.graph.value_info[0].doc_string = "a model", "joined"
    cli.run("annotate", saved(tmp_path, model), "-o", tmp_path / "out.onnx")
    annotated = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(annotated, full_check=True)
    infos = {info.name: info for info in annotated.graph.value_info}
    assert len(infos) == len(annotated.graph.value_info) == 5
    assert (declared(infos["y"]), infos["y"].doc_string) == (["batch_20size_ + m", "n"], "joined")
    assert declared(infos["same"]) == ["batch size", "n"]
    assert declared(infos["picked"]) == [2, "data_u0"]
    assert declared(onnx.ValueInfoProto(type=infos["parts"].type.sequence_type.elem_type)) == [1, "n"]
    feeds = {"x": np.ones((2, 3), np.float32), "w": np.ones((4, 3), np.float32)}
    assert open_session(annotated).run(None, feeds)[0].shape == (3, 6)
    del annotated.graph.value_info[:], model.graph.value_info[:]
    assert annotated == model


def test_in_place_twice_changes_nothing_more_and_check_agrees(cli, tmp_path):
    path = saved(tmp_path, MODEL)
    cli.run("annotate", path, "-o", path)
    once = path.read_bytes()
    cli.run("annotate", path, "-o", path)
    assert path.read_bytes() == once and [*tmp_path.iterdir()] == [path]
    cli.run("check", path)


def test_a_failure_leaves_the_old_output(cli, tmp_path):
    (tmp_path / "out.onnx").write_bytes(b"old")
    path = saved(tmp_path, "g (float[2] x, float[3] w) => (y) { y = Add(x, w) }")
    assert "do not broadcast" in cli.run("annotate", path, "-o", tmp_path / "out.onnx", status=1).stderr
    assert (tmp_path / "out.onnx").read_bytes() == b"old"
    cli.run("annotate", saved(tmp_path, MODEL), "-o", tmp_path / "absent/out.onnx", status=2)


@pytest.mark.parametrize(
    ("claim", "field"),
    [
        ("float[3, n]", None),
        ("float[?, other]", None),
        ("float[n, 3]", "sizes"),
        ("float[4, ?]", "sizes"),
        ("float[3, 1]", "sizes"),
        ("float[?]", "rank"),
        ("double[3, n]", "dtype"),
        ("int64[]", "dtype"),
    ],
)
def test_check_reports_a_declared_type_that_is_wrong(cli, tmp_path, claim, field):
    path = saved(tmp_path, f"g (float[n, 3] x) => ({claim} y) {{ y = Transpose(x) }}")
    report = json.loads(cli.run("check", path, "--format", "json", status=1 if field else 0).stdout)
    assert [difference["field"] for difference in report["differences"]] == ([field] if field else [])


@pytest.mark.parametrize("form", ["proto", "bytes", "path", "text"])
def test_infer_shapes_takes_what_onnx_takes(tmp_path, form):
    model = model_of(MODEL)
    path = saved(tmp_path, model)
    given = {"proto": model, "bytes": path.read_bytes(), "path": path, "text": str(path)}[form]
    inferred = metatrace.onnx.infer_shapes(given, data_prop=True)
    assert declared(inferred.graph.value_info[-1]) == ["n", "batch_20size_ + m"]
    assert model == model_of(MODEL) == onnx.load(path)


def test_the_errors_of_infer_shapes(tmp_path):
    with pytest.raises(metatrace.ShapeError, match="y: the model declares sizes"):
        metatrace.onnx.infer_shapes(model_of(MODEL), strict_mode=True)
    with pytest.raises(FileNotFoundError):
        metatrace.onnx.infer_shapes(tmp_path / "absent.onnx")
    with pytest.raises(metatrace.InputError):
        metatrace.onnx.infer_shapes(onnx.ModelProto())
    with pytest.raises(TypeError):
        metatrace.onnx.infer_shapes(onnx.GraphProto())


@pytest.mark.parametrize(
    "step",
    [
        "t = Squeeze(x)",
        """one = Constant<value_ints = [1]>()  rows = Shape<end = 1>(x)  lone = Equal(rows, one)
        t = If(lone)<then_branch = a () => (p) { p = Squeeze(x) }, else_branch = b () => (q) { q = Relu(x) }>""",
    ],
)
def test_no_rank_is_written_that_holds_only_under_a_guard(step):
    """With its optimisations on, the runtime folds what a file declares."""
    model = model_of(f"g (float[n, 3] x) => (int64[?] y) {{ other = Neg(x)  {step}  s = Shape(t)  y = Shape(s) }}")
    annotated = metatrace.onnx.infer_shapes(model)
    session = onnxruntime.InferenceSession(annotated.SerializeToString())
    assert [session.run(None, {"x": np.ones((n, 3), np.float32)})[0][0] for n in (1, 2)] == [1, 2]
    assert annotated.graph.value_info[0].name == "other"
