"""How often an ONNX subgraph runs, seen through its FLOPs. ONNX Runtime's profile of a real run is the truth."""

import json
import math

import numpy as np
import onnxruntime
import pytest
from graphs import build
from runtime import FUNCTIONS
from texts import saved

# Each expression may use `w`, which is 4 by 4, `x`, which is 2 by 4, and `n`, which is a size as a tensor.
PRELUDE = "w := f[4, 4], x := f[2, 4], n := Size(f[rows])"


def loop(limit, go_on, start="True", step="MatMul(y, w)"):
    return f"Loop({limit}, {start}, x, body=lambda i=i64, go=truth, y=f: ({go_on}, {step}))"


EXACT = [
    loop(50, "go"),
    loop(1000, "go", start="None"),
    loop(0, "go"),
    loop(9, "go", start="False"),
    loop("n", "go"),
    loop("Sub(n, 3)", "go"),
    loop("None", "Less(i, 6)"),
    loop("None", "Less(i, 700)"),
    loop(2**63 - 1, "Less(Add(i, 1), n)", start="Less(0, n)"),
    loop(5, "Less(Mul(i, 2), n)"),
    loop("None", "And(Less(i, n), LessOrEqual(i, 3))"),
    loop("None", "Not(Equal(i, n))"),
    loop("n", "go", start="Greater(n, 3)"),
    "Loop(None, Greater(n, 0), n, x, outputs=2,"
    " body=lambda i=i64, go=truth, k=i64, y=f: (Greater(k, 3), Sub(k, 3), MatMul(y, w)))",
    loop("n", "go", step="Loop(3, True, y, body=lambda j=i64, on=truth, z=f: (on, MatMul(z, w)))"),
    loop(3, "go", step="Loop(n, True, y, body=lambda j=i64, on=truth, z=f: (on, MatMul(z, w)))"),
    "Scan(f[2, rows, 4], num_scan_inputs=1, scan_input_axes=[1], body=lambda y=f: MatMul(y, w))",
    "Scan(None, f[3, rows, 2, 4], num_scan_inputs=1, body=lambda y=f: MatMul(y, w)) @ 8",
    "Scan([1, 4, 2], f[3, 4, 2, 4], num_scan_inputs=1, body=lambda y=f: MatMul(y, w)) @ 8",
    "SequenceMap(SequenceConstruct(x, x, x), body=lambda y=f: MatMul(y, w))",
    "SequenceMap(SplitToSequence(f[rows, 4]), body=lambda y=f: MatMul(y, w))",
    "If(Less(n, 3), then_branch=lambda: MatMul(x, w), else_branch=lambda: MatMul(MatMul(x, w), w))",
]
BOUNDED = [
    loop(9, "Less(ReduceSum(y, keepdims=0), 100.0)"),
    loop("n", "go", start="truth[()]"),
    loop("None", "And(Less(i, n), Less(i, Size(NonZero(y))))"),
    loop(4, "go", step="Concat(MatMul(y, w), x, axis=0)"),
    loop(4, "go", step="Loop(Add(i, 1), True, y, body=lambda j=i64, on=truth, z=f: (on, MatMul(z, w)))"),
    loop("n", "go", step="If(Equal(i, 0), then_branch=lambda: MatMul(y, w), else_branch=lambda: y)"),
    loop("Add(n, 1)", "go", step="Concat(MatMul(y, w), x, axis=0)"),
    "Scan(i64[3], f[3, 4, 2, 4], num_scan_inputs=1, body=lambda y=f: MatMul(y, w)) @ 8",
    "If(truth[()], then_branch=lambda: x, else_branch=lambda: MatMul(x, w))",
]
# The last iteration, whose values are kept, is not the largest, or nothing limits the loop.
UNKNOWN = [
    loop("None", "Less(ReduceSum(y, keepdims=0), 100.0)"),
    loop(2**63 - 1, "Less(ReduceSum(y, keepdims=0), 100.0)"),
    loop("i64[()]", "Less(ReduceSum(y, keepdims=0), 100.0)"),
    loop(2, "go", step="Slice(MatMul(y, w), [1], [9])"),
    loop(3, "go", step="If(Equal(i, 0), then_branch=lambda: MatMul(y, w), else_branch=lambda: y)"),
    loop("n", "go", step="MatMul(Concat(y, y, axis=0), w)"),
    "SequenceMap(SequenceConstruct(f[5, 4], x), body=lambda y=f: MatMul(y, w))",
]


def model_of(expression):
    return build(f"({PRELUDE}, {expression})")


def real_flops(model, rows, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    dtypes = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": np.bool_}
    feeds = {
        each.name: np.ones([rows if size == "rows" else size for size in each.shape], dtypes[each.type])
        for each in session.get_inputs()
    }
    session.run(None, feeds)
    with open(session.end_profiling()) as file:
        events = [event["args"] for event in json.load(file) if event["name"].endswith("kernel_time")]
    return sum(2 * 4 * math.prod(e["output_type_shape"][0]["float"]) for e in events if e["op_name"] == "MatMul")


def report_of(cli, model, folder, *arguments):
    report = json.loads(cli.run("memory", saved(folder, model), "--format", "json", *arguments).stdout)
    return report, any("FLOPs of every iteration" in phrase for phrase in report["not_counted"])


@pytest.mark.parametrize("expression", EXACT + BOUNDED)
def test_a_known_count_gives_the_flops_of_a_real_run(cli, tmp_path, expression):
    model = model_of(expression)
    report, omits = report_of(cli, model, tmp_path)
    assert (omits, report["flops_is_upper_bound"]) == (False, expression in BOUNDED)
    for rows in (1, 2, 4, 11):
        ours, real = eval(str(report["flops"]), FUNCTIONS | {"rows": rows}), real_flops(model, rows, tmp_path)
        assert ours >= real if expression in BOUNDED else ours == real


@pytest.mark.parametrize("expression", UNKNOWN)
def test_an_unknown_count_is_said_to_be_missing(cli, tmp_path, expression):
    assert report_of(cli, model_of(expression), tmp_path)[1]
