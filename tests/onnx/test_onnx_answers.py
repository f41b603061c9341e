"""The analyses on ONNX models. Each expected figure is worked out from the operator's definition."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from graphs import build
from runtime import FUNCTIONS
from texts import saved, sizes_of

import metatrace

# Never write it again: a new version gets a new file.
VERSION_2 = Path(__file__).resolve().parents[1] / "serialize/version-2.json"
LAYER = """g (float[n, 4] x, float[m] mask) => (z) <float[4, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}, int64[2] to = {-1, 4}> {
    [project] y = MatMul(x, w)  [pair] z = Reshape(y, to)  gate = Gather(mask, at)  at = Size(x) }"""
N = 6

FLOPS = {
    "MatMul(f[n, 3, 4], f[4, 5])": 2 * N * 3 * 4 * 5,
    "Gemm(f[4, n], f[5, 4], transA=1, transB=1)": 2 * N * 4 * 5,
    "MatMulInteger(u8[n, 4], u8[4, 5])": 2 * N * 4 * 5,
    'Einsum(f[n, 4], f[4, 5], equation="ij,jk->ik")': 2 * N * 4 * 5,
    "Conv(f[n, 4, 9], f[6, 2, 3], group=2, strides=[2])": 2 * N * 6 * 4 * 2 * 3,
    "ConvTranspose(f[n, 4, 9], f[4, 5, 3], strides=[2])": 2 * N * 4 * 9 * 5 * 3,
    "LSTM(f[n, 2, 3], f[1, 20, 3], f[1, 20, 5], hidden_size=5)": 2 * N * 2 * 20 * (3 + 5),
    "Attention(f[1, 4, n, 8], f[1, 2, 3, 8], f[1, 2, 3, 5], None, f[1, 2, 7, 8], f[1, 2, 7, 5])": (
        2 * 4 * N * 10 * (8 + 5)
    ),
    "ms.FusedMatMul(f[2, 4, n], f[2, 4, 5], transA=1)": 2 * 2 * N * 4 * 5,
    "ms.MatMulNBits(f[n, 32], u8[5, 1, 16], f[5], K=32, N=5, block_size=32)": 2 * N * 32 * 5,
    "ms.MultiHeadAttention(f[1, n, 8], f[1, 3, 8], f[1, 3, 4], num_heads=2)": 2 * N * 3 * (8 + 4),
    "ms.Attention(f[1, n, 5], f[5, 24], f[24], num_heads=2)": 2 * N * 5 * 24 + 4 * N * N * 8,
    "ms.GroupQueryAttention(f[1, n, 32], f[1, n, 16], f[1, n, 16], f[1, 1, 3, 16], f[1, 1, 3, 16], i32[1], i32.of(9),"
    " num_heads=2, kv_num_heads=1, outputs=3)": 4 * N * 9 * 32,
    "ms.MoE(f[n, 4], f[n, 3], f[3, 8, 4], None, f[3, 4, 8], k=2)": 2 * N * 2 * (32 + 32),
    "(w := f[4, 5], Scan(f[n, 4], num_scan_inputs=1, body=lambda x=f: MatMul(x, w)))": 2 * N * 4 * 5,
    "(x := f[n, n], If(truth[()], then_branch=lambda: MatMul(x, x), else_branch=lambda: x))": 2 * N**3,
    "MatMul(f[n, 4], f[4])": 2 * N * 4,
    "Softmax(f[n, 4])": 0,
}


@pytest.mark.parametrize("expression", FLOPS)
def test_flops(cli, tmp_path, expression):
    report = json.loads(cli.run("memory", saved(tmp_path, build(expression)), "--format", "json").stdout)
    assert eval(str(report["flops"]), FUNCTIONS | {"n": N}) == FLOPS[expression]


def test_the_flops_of_a_loops_other_iterations_are_said_to_be_missing(tmp_path):
    model = build("Loop(i64[()], True, f[n, n], body=lambda i=i64, go=truth, x=f: (go, MatMul(x, x)))")
    assert any("every iteration" in phrase for phrase in metatrace.load(saved(tmp_path, model)).memory().not_counted)


def test_weights_of_four_bits_count_half_a_byte(tmp_path):
    model = build("DequantizeLinear(i4.ones(3, 5), f[()])")
    assert metatrace.load(saved(tmp_path, model)).memory().weight_bytes == 8


def test_the_peak_and_the_largest_size_that_fits(cli, tmp_path):
    path = saved(tmp_path, LAYER)
    report = json.loads(cli.run("memory", path, "--input", "x=10,4", "--input", "mask=100", "--format", "json").stdout)
    # The weights, the inputs, `y` with its view, and then `at` and `gate`.
    assert (report["weight_bytes"], report["peak_bytes"]) == (48, 48 + 160 + 400 + 80 + 8 + 4)
    answer = json.loads(cli.run("fit", path, "--budget", "724", "--input", "mask=100", "--format", "json").stdout)
    assert answer["points"][0]["sizes"] == {"n": 10}  # 11 would fit, but is odd.


def test_a_tensor_in_an_attribute_belongs_to_the_module_of_its_node(cli, tmp_path):
    text = """g (int64[1] size) => ("/fc/fill_output_0") {
        ["/fc/fill"] "/fc/fill_output_0" = ConstantOfShape<value = float[1] {1}>(size) }"""
    (weight,) = cli.dump(saved(tmp_path, text))["weights"].values()
    assert weight["target"].rpartition(".")[0] == "fc"


@pytest.mark.parametrize(("op", "is_bound"), [("Relu", False), ("NonZero", True)])
def test_a_sweep_says_whether_its_peak_is_a_bound(cli, tmp_path, op, is_bound):
    path = saved(tmp_path, f"g (float[n] x) => (y) {{ y = {op}(x) }}")
    (point,) = json.loads(cli.run("sweep", path, "--grid", "n=5", "--format", "json").stdout)["rows"]
    assert point["peak_bytes"] == 5 * (4 + (8 if is_bound else 4))
    assert (point["peak_is_upper_bound"], point["flops_is_upper_bound"]) == (is_bound, False)


def test_a_relation_between_inputs_is_reported_and_explained(cli, tmp_path):
    path = saved(tmp_path, LAYER)
    assert cli.dump(path)["guards"] == ["n % 2 == 0", "4*n < m"]
    assert "onnx.Reshape.5 (node pair)" in cli.run("explain", path).stdout
    done = cli.run("check", path, "--input", "x=3,4", "--input", "mask=99", "--format", "json", status=1)
    assert "(node pair)" in done.stderr
    assert [sizes["x"] for sizes in json.loads(done.stdout)["nearest"]] == [[2, 4], [4, 4]]


def test_two_sizes_that_meet_in_a_broadcast_are_not_merged(cli, tmp_path):
    dump = cli.dump(saved(tmp_path, build("Add(f[a], f[b])")))
    assert (sizes_of(dump, "in0"), sizes_of(dump, "in1")) == (["a"], ["b"])
    assert [eval(dump["guards"][0], {"a": a, "b": b}) for a, b in [(1, 5), (5, 1), (5, 5), (5, 4)]] == [1, 1, 1, 0]


def test_every_other_output_takes_subgraphs_and_sequences(cli, tmp_path):
    loop = (
        "Loop(Size(x), True, SequenceEmpty(), body=lambda i=i64, go=truth, s=sequence(f): (go, SequenceInsert(s, x)))"
    )
    path = saved(tmp_path, build(f"(x := Cast(text[a, 2], to=f), ConcatFromSequence({loop}, axis=0))"))
    for form, reader in {"dot": ["dot", "-Tcanon"], "mlir": [shutil.which("mlir-opt") or "mlir-opt-16"]}.items():
        subprocess.run(reader, input=cli.run("dump", path, "--format", form).stdout, text=True, check=True)
    assert "ConcatFromSequence" in cli.run("dump", path, "--format", "html").stdout
    assert "float32[2*a**2, 2]" in cli.run("dump", path).stdout
    assert json.loads(cli.run("buffers", path, "--input", "in0=3,2", "--format", "json").stdout)["plan"]
    assert "check_sizes" in cli.run("guards", path).stdout
    assert "onnx.Loop.1" in cli.run("ops", path).stdout


def test_call_answers_for_an_onnx_operator(cli):
    tensors = [{"tensor": {"dtype": "float32", "sizes": sizes}} for sizes in (["n", 3], [4, 3])]
    request = json.dumps({"op": "onnx.Gemm.7", "args": tensors, "kwargs": {"transB": 1}})
    assert json.loads(cli.run("call", input=request).stdout)["out"][0]["tensor"]["sizes"] == ["n", 4]


def test_a_sequence_in_python(tmp_path):
    (items,) = [*metatrace.load(saved(tmp_path, build("SplitToSequence(f[a, b])"))).values.values()][1:]
    assert isinstance(items, metatrace.Container) and str(items.items) == "((a, (1, b)),)"


def test_a_version_2_file_opens_whole(cli):
    dump = cli.dump(VERSION_2, "--input", "x=5,4", "--input", "open=2")
    assert dump["inputs"] == ["x", "open", "items", "maybe"]
    assert (sizes_of(dump, "y"), sizes_of(dump, "open"), sizes_of(dump, "z")) == ([10, 2], [2], [10, 2])
    items, maybe = (dump["values"][name]["container"] for name in ("items", "maybe"))
    assert (items["sequence"], items["items"][0]["sizes"]) == (True, [None, 3])
    assert (maybe["sequence"], maybe["items"][0]["sizes"], "present" in maybe) == (False, [5], True)
    assert dump["values"]["custom"]["recorded"] and sizes_of(dump, "custom")[0] == 5
    assert metatrace.load(VERSION_2).memory().weight_bytes == 16 + 2
