"""The limits of docs/limits.md that hold for every kind of model: just inside each, and past it."""

import json
import os
import signal
import subprocess

import pytest
from onnx import TensorProto, helper


@pytest.fixture(autouse=True)
def optimised_only(bin_dir):
    if bin_dir.parent.name == "debug":
        pytest.skip("too slow without optimisation")


def model_of(inputs, output):
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, sizes) for name, sizes in inputs.items()]
    graph = helper.make_graph([], "g", inputs, [helper.make_empty_tensor_value_info(output)])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def write(folder, model):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def chain(folder, count):
    model = model_of({"0": ["n", 4]}, str(count))
    for i in range(count):
        model.graph.node.add(op_type="Relu", input=[str(i)], output=[str(i + 1)])
    return write(folder, model)


def rows(count):
    return {f"x{i}": [f"n{i}", 4] for i in range(count)}


def peak_of(cli, path, **sizes):
    report = json.loads(cli.run("memory", path, "--format=json").stdout)
    for name, formula in report["definitions"].items():
        sizes[name] = eval(formula, sizes)
    return eval(report["peak_bytes"], sizes)


def test_a_million_nodes(cli, tmp_path):
    assert peak_of(cli, chain(tmp_path, 1_000_000), n=5) == 3 * 5 * 4 * 4


def test_too_many_nodes(cli, tmp_path):
    assert "more than 2,000,000 nodes" in cli.run("dump", chain(tmp_path, 2_000_001), status=2).stderr


def test_ten_thousand_symbols(cli, tmp_path):
    model = model_of(rows(10_000), "y")
    model.graph.node.append(helper.make_node("Concat", rows(10_000), ["y"], axis=0))
    assert peak_of(cli, write(tmp_path, model), **{f"n{i}": i for i in range(10_000)}) == 2 * 16 * sum(range(10_000))


def test_ten_thousand_symbols_that_guards_make_equal(cli, tmp_path):
    model = model_of(rows(10_000), "y9999")
    model.graph.node.extend(helper.make_node("Concat", ["x0", f"x{i}"], [f"y{i}"], axis=1) for i in range(1, 10_000))
    dump = cli.dump(write(tmp_path, model))
    assert len(dump["guards"]) == 9_999 and dump["values"]["y9999"]["tensor"]["sizes"][1] == 8


def test_ten_thousand_symbols_of_which_any_can_make_the_peak(cli, tmp_path):
    model = model_of(rows(10_000), "y9999")
    model.graph.node.extend(helper.make_node("Relu", [f"x{i}"], [f"y{i}"]) for i in range(10_000))
    sizes = {f"n{i}": i * 7 % 10_000 for i in range(10_000)}
    assert peak_of(cli, write(tmp_path, model), **sizes) == 16 * (sum(range(10_000)) + 9_999)


def test_a_thousand_symbols_that_are_all_in_the_peak(cli, tmp_path):
    model = model_of(rows(1_000), "z999")
    for source, result in "xy", "yz":
        model.graph.node.extend(helper.make_node("Relu", [f"{source}{i}"], [f"{result}{i}"]) for i in range(1_000))
    sizes = [i * 7 % 1_000 for i in range(1_000)]
    # While z_i is made, every x is live, and the y from i on.
    most = sum(sizes) + max(sum(sizes[i:]) + sizes[i] for i in range(1_000))
    assert peak_of(cli, write(tmp_path, model), **{f"n{i}": size for i, size in enumerate(sizes)}) == 16 * most


def test_too_many_symbols(cli, tmp_path):
    path = write(tmp_path, model_of(rows(100_001), "x0"))
    assert "more than 100,000 symbols" in cli.run("dump", path, status=2).stderr


def test_sums_that_grow_without_end_become_unknown(cli, tmp_path):
    model = model_of(rows(6_000) | {"y0": [1, 4]}, "y6000")
    model.graph.node.extend(helper.make_node("Concat", [f"y{i}", f"x{i}"], [f"y{i + 1}"], axis=0) for i in range(6_000))
    done = cli.run("ops", write(tmp_path, model), status=1)
    assert "10,000,000 terms" in done.stdout


def test_a_size_that_overflows_is_an_error(cli, tmp_path):
    model = model_of({"x": ["n"]}, "y")
    model.graph.node.append(helper.make_node("Concat", ["x"] * 4, ["y"], axis=0))
    path = write(tmp_path, model)
    assert cli.dump(path, f"--input=x={2**58}")["values"]["y"]["tensor"]["sizes"] == [2**60]
    assert "overflows 64 bits" in cli.run("dump", path, f"--input=x={2**59}", status=1).stderr


@pytest.mark.parametrize(("depth", "answer"), [(1000, '"sizes":["n"]'), (1001, "1,000 deep")])
def test_a_deep_expression(cli, depth, answer):
    tensor = {"dtype": "float32", "sizes": ["(" * depth + "n" + ")" * depth]}
    assert answer in cli.run("call", input=json.dumps({"op": "aten.relu.default", "args": [{"tensor": tensor}]})).stdout


@pytest.mark.parametrize(("rank", "answer"), [(64, '"out"'), (65, "64 dimensions")])
def test_a_high_rank(cli, rank, answer):
    tensor = {"dtype": "float32", "sizes": [1] * rank}
    assert answer in cli.run("call", input=json.dumps({"op": "aten.relu.default", "args": [{"tensor": tensor}]})).stdout


def test_a_closed_pipe_ends_the_program_quietly(cli, tiny):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([cli.path, "dump", tiny], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")
