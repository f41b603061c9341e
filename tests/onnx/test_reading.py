"""The forms in which a model can be stored."""

import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from graphs import build
from onnx import helper, numpy_helper
from runtime import Observer, Point
from texts import declared, model_of, saved, sizes_of

RESHAPE = "g (float[n, 6] x) => (y) { y = Reshape(x, to) }"
USAGE_OF_CHILD = """
import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(status, usage.ru_maxrss)
"""


def reshaping():
    model = model_of(RESHAPE)
    model.graph.initializer.append(numpy_helper.from_array(np.array([-1, 2, 3]), "to"))
    return model


def with_external_data(folder):
    return saved(folder, reshaping(), save_as_external_data=True, location="weights.bin", size_threshold=0)


def with_dims(*shapes):
    inputs = [helper.make_tensor_value_info(f"x{i}", 1, shape) for i, shape in enumerate(shapes)]
    return helper.make_model(helper.make_graph([], "g", inputs, inputs))


def test_a_constant_is_read_from_external_data(cli, tmp_path):
    assert sizes_of(cli.dump(with_external_data(tmp_path)), "y") == ["n", 2, 3]


def test_without_its_external_data_a_shape_is_not_guessed(cli, tmp_path):
    path = with_external_data(tmp_path)
    (tmp_path / "weights.bin").unlink()
    dump = cli.dump(path)
    assert sizes_of(dump, "to") == [3]
    assert all(size.startswith("u") for size in sizes_of(dump, "y"))
    assert "weights.bin is not read" in dump["warnings"][0]


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_not_read(cli, tmp_path, how):
    model = onnx.load(with_external_data(tmp_path), load_external_data=False)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/link.bin").symlink_to(tmp_path / "weights.bin")
    locations = {"relative": "../weights.bin", "absolute": str(tmp_path / "weights.bin"), "link": "link.bin"}
    model.graph.initializer[0].external_data[0].value = locations[how]
    (tmp_path / "inner/model.onnx").write_bytes(model.SerializeToString())
    dump = cli.dump(tmp_path / "inner/model.onnx")
    assert 2 not in sizes_of(dump, "y")
    assert "outside the model's folder" in dump["warnings"][0]


@pytest.mark.parametrize("shared", [[], ["weights.bin"], ["model.onnx"], ["model.onnx", "weights.bin"]])
def test_external_data_in_a_hubs_cache(cli, tmp_path, shared):
    """A snapshot links to the model's blobs, and each of those may link to one that models share."""
    with_external_data(tmp_path)
    own, store = tmp_path / "hub/models--a--b", tmp_path / "hub/blobs"
    for folder in own / "snapshots/main/onnx", own / "blobs", store:
        folder.mkdir(parents=True)
    if shared:
        (store / ".huggingface-shared-blobs").write_text("1")
    for name, blob in ("model.onnx", "aa11"), ("weights.bin", "bb22"):
        (own / "snapshots/main/onnx" / name).symlink_to(f"../../../blobs/{blob}")
        if name in shared:
            (store / blob[:2]).mkdir()
            (own / "blobs" / blob).symlink_to(f"../../blobs/{blob[:2]}/{blob}")
        (tmp_path / name).rename((own / "blobs" / blob).resolve())
    assert sizes_of(cli.dump(own / "snapshots/main/onnx/model.onnx"), "y") == ["n", 2, 3]


@pytest.mark.parametrize(
    ("content", "kind"),
    [("version https://git-lfs.github.com/spec/v1", "Git LFS"), ("<!DOCTYPE html><title>404</title>", "HTML")],
)
def test_what_a_failed_download_left_is_not_taken_for_data(cli, tmp_path, content, kind):
    path = with_external_data(tmp_path)
    (tmp_path / "weights.bin").write_text(content)
    dump = cli.dump(path)
    assert all(size.startswith("u") for size in sizes_of(dump, "y")) and kind in dump["warnings"][0]


def test_external_data_of_another_length_is_refused(cli, tmp_path):
    model = onnx.load(with_external_data(tmp_path), load_external_data=False)
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == "length").value = "16"
    assert "takes 24 bytes" in cli.run("dump", saved(tmp_path, model), status=2).stderr


@pytest.mark.parametrize("dtype", ["FLOAT", "DOUBLE", "FLOAT16", "INT8", "INT32", "INT64", "UINT32", "UINT64"])
def test_elements_are_read_from_the_field_of_their_type_alone(cli, tmp_path, dtype):
    model = model_of("g (float[n] x) => (y) { by = Cast<to = 7>(w)  y = Tile(x, by) }")
    model.graph.initializer.append(helper.make_tensor("w", getattr(onnx.TensorProto, dtype), [1], [3]))
    assert sizes_of(cli.dump(saved(tmp_path, model)), "y") == ["3*n"]
    model.graph.initializer[0].data_type = onnx.TensorProto.FLOAT if dtype == "INT64" else onnx.TensorProto.INT64
    assert "u" in sizes_of(cli.dump(saved(tmp_path, model)), "y")[0]


@pytest.mark.parametrize("indices", [[0, 2], [[0], [2]]])
def test_a_sparse_initializer(cli, tmp_path, indices):
    model = model_of("g (float[n, 5, 6] x) => (y) { y = Reshape(x, to) }")
    values = numpy_helper.from_array(np.array([-1, 3]), "to")
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [3])
    )
    assert sizes_of(cli.dump(saved(tmp_path, model)), "y") == ["2*n", 5, 3]


def test_an_input_with_an_initializer_is_a_weight_and_a_warning_says_so(cli, tmp_path):
    model = reshaping()
    model.graph.input.append(helper.make_tensor_value_info("to", onnx.TensorProto.INT64, [3]))
    dump = cli.dump(saved(tmp_path, model))
    assert (dump["inputs"], sizes_of(dump, "y")) == (["x"], ["n", 2, 3])
    assert "taken to keep it" in dump["warnings"][0]


def test_local_functions_with_nested_calls_and_default_attributes(cli, tmp_path):
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    model = model_of(f"""
        g (float[a, b] x) => (z) {{ y = local.Twice(x)  t = local.Four<along = 1>(y)  z = local.Twice(t) }}
        {header} Twice <along: int = 0> (x) => (y) {{ y = Concat<axis: int = @along>(x, x) }}
        {header} Four <along> (x) => (z) {{
            y = local.Twice<along: int = @along>(x)  z = local.Twice<along: int = @along>(y) }}""")
    dump = cli.dump(saved(tmp_path, model))
    assert sizes_of(dump, "z") == ["4*a", "4*b"]
    assert Point(dump, Observer(model)({"x": np.zeros((2, 3), np.float32)})).faults() == []


def test_a_function_that_calls_itself_is_refused(cli, tmp_path):
    model = 'g (float[a] x) => (y) { y = local.F(x) } <domain: "local"> F (x) => (y) { y = local.F(x) }'
    assert "calls itself" in cli.run("dump", saved(tmp_path, model), status=2).stderr


def test_nodes_out_of_order_are_sorted_and_a_cycle_is_refused(cli, tmp_path):
    unsorted = "g (float[a] x) => (z) { z = Concat<axis = 0>(y, y)  y = Relu(%s) }"
    assert sizes_of(cli.dump(saved(tmp_path, unsorted % "x")), "z") == ["2*a"]
    cli.run("dump", saved(tmp_path, unsorted % "z"), status=2)


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([["past + 1"], ["past"]], [["past + 1"], ["past"]]),
        ([["2*n", 3]], [["2*n", 3]]),
        ([[-1, None, "*", "-2"]], [["x0_dim0", "x0_dim1", "x0_dim2", "x0_dim3"]]),
        ([["batch size", "a-b"], ["batch size"]], [["batch_20size_", "a_2db_"], ["batch_20size_"]]),
        ([["u0", "if", "n_", "7"]], [["u0_", "if_", "n___", 7]]),
    ],
)
def test_the_ways_to_declare_a_size(cli, tmp_path, shapes, expected):
    dump = cli.dump(saved(tmp_path, with_dims(*shapes)))
    assert [sizes_of(dump, name) for name in dump["inputs"]] == expected


def test_an_input_without_a_shape_is_unknown_until_one_is_given(cli, tmp_path):
    path = saved(tmp_path, "g (float[] x) => (y) { y = Transpose(x) }")
    values = cli.dump(path)["values"]
    assert values["x"]["tensor"]["sizes"] is None and "unknown" in values["y"]
    assert sizes_of(cli.dump(path, "--input", "x=n,3"), "y") == [3, "n"]


def test_an_operator_without_a_rule_takes_its_declared_type_or_is_unknown(cli, tmp_path):
    model = """g (float[n] x) => (z) <float[n, ?] y> {
        y, w = local.Mystery(x)  z = Transpose(y)  v = Relu(w) }"""
    dump = cli.dump(saved(tmp_path, model))
    assert dump["values"]["y"]["recorded"] and sizes_of(dump, "z") == ["u0", "n"]
    assert "no rule for local.Mystery" in dump["values"]["v"]["unknown"]
    assert dump["missing_operators"] == {"local.Mystery": 1}


def test_a_newer_operator_set_is_refused_by_its_number(cli, tmp_path):
    path = saved(tmp_path, model_of("g (float[n] x) => (y) { y = Relu(x) }", opset=99))
    assert "operator set 99" in cli.run("dump", path, status=2).stderr


def test_a_newer_ir_version_is_read_with_a_warning(cli, tmp_path):
    for version, count in (14, 0), (15, 1):
        path = saved(tmp_path, model_of("g (float[n] x) => (y) { y = Relu(x) }", ir_version=version))
        assert len(cli.dump(path)["warnings"]) == count


def test_a_producers_name_does_not_make_it_an_ort_file(cli, tmp_path):
    model = reshaping()
    model.producer_name = "ORTModule"
    assert sizes_of(cli.dump(saved(tmp_path, model)), "y") == ["n", 2, 3]
    (tmp_path / "model.ort").write_bytes(b"\x14\0\0\0ORTM")
    assert ".ort format" in cli.run("dump", tmp_path / "model.ort", status=2).stderr


@pytest.mark.parametrize("fields", [{"i": 0}, {"ints": [2], "type": "INT"}, {"i": 0, "f": 2, "type": "INT"}])
def test_an_attribute_must_have_the_type_that_it_states(cli, tmp_path, fields):
    model = model_of("g (float[n, 6] x) => (y) { y = Flatten(x) }")
    model.graph.node[0].attribute.add(name="axis", **fields)
    with pytest.raises(onnx.checker.ValidationError):
        onnx.checker.check_node(model.graph.node[0])
    assert "axis has a value of another type" in cli.run("dump", saved(tmp_path, model), status=2).stderr


def test_changed_bytes_give_an_answer_or_one_error(cli, tmp_path):
    loop = "Loop(Size(x), True, y, body=lambda i=i64, go=truth, z=f: (go, Pad(z, [0, 1, 0, 0])))"
    clean = build(f"(x := f[a, b], y := Reshape(Slice(x, [1], [-1]), [0, -1]), {loop})").SerializeToString()
    generator = random.Random(0)
    for _ in range(150):
        data = bytearray(clean[: generator.choice([None, None, generator.randrange(len(clean))])])
        for _ in range(generator.randint(1, 3) if data else 0):
            data[generator.randrange(len(data))] = generator.choice([0, 1, 7, 127, 255, generator.randrange(256)])
        (tmp_path / "changed.onnx").write_bytes(data)
        done = cli.run("dump", tmp_path / "changed.onnx", status=None, errors="replace")
        assert done.returncode == 0 or (done.returncode in (1, 2) and "error" in done.stderr), bytes(data)


def header(number, length):
    encoded = bytearray([number << 3 | 2])
    while length >= 0x80:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])


def field(number, *parts):
    return header(number, sum(map(len, parts))) + b"".join(parts)


def with_graph(folder, *parts):
    model = model_of("g () => () {}")
    model.ClearField("graph")
    (folder / "model.onnx").write_bytes(model.SerializeToString() + field(7, *parts))
    return folder / "model.onnx"


def test_a_message_in_parts_is_not_taken_for_its_last(cli, tmp_path):
    types = [helper.make_tensor_type_proto(1, [size]) for size in (2, 6)]
    whole = [each.SerializeToString() for each in types]
    tensors = [each.tensor_type.SerializeToString() for each in types]
    for parts in [field(2, each) for each in whole], [field(2, *whole)], [field(2, field(1, *tensors))]:
        path = with_graph(tmp_path, field(11, field(1, b"x"), *parts))
        assert declared(onnx.load(path).graph.input[0]) == [2, 6]
        assert "such parts are not merged" in cli.run("dump", path, status=2).stderr


@pytest.mark.parametrize("is_sorted", [True, False])
def test_subgraphs_may_be_64_deep(cli, tmp_path, is_sorted):
    """Protobuf itself would not go so deep."""

    def nested(depth):
        plain = model_of("g () => (y) { y = Relu(x) }").graph.SerializeToString()
        graph = plain
        for _ in range(depth):
            branches = [
                field(5, onnx.AttributeProto(name=name, type="GRAPH").SerializeToString(), field(6, body))
                for name, body in (("then_branch", graph), ("else_branch", plain))
            ]
            node = field(1, helper.make_node("If", ["c"], ["y"]).SerializeToString(), *branches)
            graph = node + field(12, field(1, b"y"))
        top = model_of("g (float[n] x, bool d) => () { c = Not(d) }").graph.SerializeToString()
        return with_graph(tmp_path, *((top, graph) if is_sorted else (graph, top)))

    assert sizes_of(cli.dump(nested(64)), "y") == ["n"]
    assert "more than 64 deep" in cli.run("dump", nested(65), status=2).stderr


def test_functions_may_be_64_deep(cli, tmp_path):
    def nested(depth):
        bodies = [f"local.F{i + 1}" for i in range(depth - 1)] + ["Relu"]
        functions = (f'<domain: "local"> F{i} (x) => (y) {{ y = {body}(x) }}' for i, body in enumerate(bodies))
        return saved(tmp_path, "g (float[n] x) => (y) { y = local.F0(x) }" + " ".join(functions))

    assert sizes_of(cli.dump(nested(64)), "y") == ["n"]
    assert "more than 64 deep" in cli.run("dump", nested(65), status=2).stderr


@pytest.mark.parametrize("is_weight", [False, True])
def test_the_limits_of_a_declared_tensor(cli, tmp_path, is_weight):
    def declaring(shape):
        model = with_dims() if is_weight else with_dims(shape)
        if is_weight:
            model.graph.initializer.add(name="x0", data_type=1, dims=shape)
        return saved(tmp_path, model)

    for shape in [1] * 64, [2**28, 2**28]:
        assert sizes_of(cli.dump(declaring(shape)), "x0") == shape
    assert "more than 64 dimensions" in cli.run("dump", declaring([1] * 65), status=2).stderr
    done = cli.run("dump", declaring([2**32, 2**32]), status=2 if is_weight else 1)
    assert ("cannot have the sizes" if is_weight else "overflows 64 bits") in done.stderr


def kilobytes_of(cli, *arguments):
    command = [sys.executable, "-S", "-c", USAGE_OF_CHILD, cli.path, *arguments]
    status, kilobytes = map(int, subprocess.run(command, capture_output=True, check=True).stdout.split()[-2:])
    assert status == 0
    return kilobytes


def assert_light(cli, *arguments):
    """Beyond what the program takes to start, which under the sanitizers is 200 MB."""
    assert kilobytes_of(cli, *arguments) - kilobytes_of(cli, "--version") < 90_000


def test_weights_of_5_gib_inside_the_file_stay_on_disk(cli, tmp_path):
    """The weight is a hole in the file, and the nodes come after it."""
    model, hole = model_of("g (float[n, 5] x) => (y) { y = MatMul(x, w) }"), 5 << 30
    graph = model.graph.SerializeToString()
    model.ClearField("graph")
    weight = onnx.TensorProto(name="w", dims=[5, 1 << 28], data_type=1).SerializeToString() + header(9, hole)
    weight = header(5, len(weight) + hole) + weight
    with (tmp_path / "large.onnx").open("wb") as file:
        file.write(model.SerializeToString() + header(7, len(weight) + hole + len(graph)) + weight)
        file.seek(hole, 1)
        file.write(graph)
    assert sizes_of(cli.dump(file.name), "y") == ["n", 1 << 28]
    assert_light(cli, "dump", file.name)


@pytest.mark.parametrize("are_nodes", [False, True])
def test_many_weights_inside_the_file_stay_on_disk(cli, tmp_path, are_nodes):
    """The system may map megabytes around each header that is read."""
    model, count = model_of("g (float[n, 256] x0) => () {}"), 1200
    for i in range(count):
        weight = numpy_helper.from_array(np.ones((256, 256), np.float32), f"w{i}")
        if are_nodes:
            model.graph.node.append(helper.make_node("Constant", [], [weight.name], value=weight))
        else:
            model.graph.initializer.append(weight)
    model.graph.node.extend(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(count))
    path = saved(tmp_path, model)
    assert_light(cli, "annotate", path, "-o", path)
    assert_light(cli, "dump", path)
    path.unlink()


@pytest.mark.parametrize(
    "text",
    [
        # A default for an input whose size is open.
        "g (float[n] x) => (y) <float[2] x = {3, 4}> { y = Concat<axis = 0>(x, x) }",
        # Two initializers of one name.
        "g (float[n] x) => (y) <int64[1] by = {2}, int64[1] by = {3}> { y = Tile(x, by) }",
        # A function that has the name of a kernel.
        """g (float[n] x) => (y) { y = com.microsoft.Gelu(x) }
        <domain: "com.microsoft", opset_import: ["" : 21]> Gelu (p) => (r) { r = Concat<axis = 0>(p, p) }""",
    ],
)
def test_what_the_standard_leaves_open_is_as_in_the_runtime(cli, tmp_path, text):
    seen = Observer(model_of(text))({"x": np.zeros(5, np.float32)})
    assert Point(cli.dump(saved(tmp_path, text)), seen).faults() == []


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("ReduceSum(f[a, b], [0], keepdims=2)", "must be 0 or 1"),
        ("ReduceSum(f[a, b], i64[2], keepdims=0)", "axes that are data repeat"),
        ("GatherND(f[a, b], i64[c, d])", "the rank hangs on d"),
        ("Reshape(f[a], i64[n])", "the rank hangs on n"),
    ],
)
def test_what_cannot_be_known_has_a_reason(cli, tmp_path, expression, reason):
    dump = cli.dump(saved(tmp_path, build(expression)))
    assert reason in dump["values"][dump["outputs"][0]]["unknown"]


def test_what_a_branch_learns_of_a_tensor_stays_in_the_branch(cli, tmp_path):
    branches = "then_branch=lambda: Size(ConstantOfShape(t)), else_branch=lambda: 0"
    spread = "Range(ReduceMin(t, keepdims=0), ReduceMax(t, keepdims=0), 1)"
    model = build(f"(t := i64[n], If(Equal(Size(t), 1), {branches}), {spread})")
    seen = Observer(model)({"in0": np.array([1, 5, 3])})
    assert Point(cli.dump(saved(tmp_path, model)), seen).faults() == []


def test_a_loop_that_computes_hundreds_of_sizes_from_data(cli, tmp_path):
    model = model_of("""g (float[n] x, int64[2] pads) => (y, once, again) {
        once = Pad(x, pads)
        again = Pad(x, pads)
        count = Constant <value = int64 {256}> ()
        y = Loop(count, "", x) <body = body (int64 i, bool go, float[?] v) => (bool more, float[?] padded) {
            more = Identity(go)
            padded = Pad(v, pads)
        }>
    }""")
    dump = cli.dump(saved(tmp_path, model))
    assert sizes_of(dump, "once") == sizes_of(dump, "again") != sizes_of(dump, "y")
    assert sizes_of(dump, "y")[0] in dump["symbols"]
