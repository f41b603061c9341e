"""What a table cannot check of the attention, recurrent and `com.microsoft` operators."""

import json
import re

import numpy as np
import onnx
import pytest
from cases import dump_at
from graphs import build
from onnx.reference import ReferenceEvaluator
from onnxruntime import OrtValue
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
from runtime import Point, describe, open_session, random_feeds

import metatrace

SIZES = {"b": 2, "s": 3, "t": 5, "p": 7, "m": 16}


def load(model, folder):
    onnx.save(model, folder / "case.onnx")
    return metatrace.load(folder / "case.onnx")


def feeds_of(model):
    return random_feeds(model, SIZES, np.random.default_rng(0))


def assert_predicts(model, feeds, results, folder):
    seen = {info.name: describe(result) for info, result in zip(model.graph.output, results, strict=True)}
    graph = load(model, folder)
    for point in Point(json.loads(graph.to_json()), seen, SIZES), Point(dump_at(graph, feeds), seen):
        assert point.broken_guards() + point.faults() == []


def parameters_of(schema):
    """The inputs and the attributes, each as a map from its name to its type and default."""
    parts = schema[1 : schema.index(") ->")].partition("*, ")[::2]
    found = [re.findall(r"([\w\[\]?]+) (\w+)(?:=([^,]*))?", part) for part in parts]
    return [{name: (kind, default) for kind, name, default in each} for each in found]


def differences(schema, theirs):
    inputs, attributes = parameters_of(schema)
    if len(inputs) != len(theirs.inputs):
        yield f"it has {len(theirs.inputs)} inputs"
    for (name, (kind, _)), real in zip(inputs.items(), theirs.inputs, strict=False):
        if real.option.name == "Optional" and kind != "Tensor?":
            yield f"{name} is optional"
    for name, real in theirs.attributes.items():
        default = onnx.AttributeProto.FromString(real._default_value)
        if name not in attributes:
            yield f"{name} is missing"
        elif default.HasField("i") and attributes[name][1] != str(default.i):
            yield f"{name} defaults to {default.i}"
        elif not real.required and not attributes[name][1]:
            yield f"{name} is optional"
    if not schema.endswith("[]") and schema.partition("->")[2].count("Tensor") != len(theirs.outputs):
        yield f"it has {len(theirs.outputs)} outputs"


def test_each_schema_declares_what_the_runtime_declares(cli):
    theirs = {f"{each.domain}.{each.name}.{each.since_version}": each for each in get_all_operator_schema()}
    operators = json.loads(cli.run("ops", "--format", "json").stdout)["operators"]
    ours = {each["name"]: each["schema"] for each in operators if each["name"].startswith("com.microsoft.")}
    assert ours
    assert [f"{name}: {fault}" for name in ours for fault in differences(ours[name], theirs[name])] == []


SHARED_CACHE = "f[b, 2, m, 4], f[b, 2, m, 4], Cast(Shape(f[p]), to=i32)"
DECODER_STEP = f"*[f[b, 1, 8]] * 3, None, None, {SHARED_CACHE}, num_heads=2, past_present_share_buffer=1"


def run_with_scores(model):
    """The runtime cannot infer the dtype of the scores, which are the last output."""
    typed = onnx.ModelProto.FromString(model.SerializeToString())
    typed.graph.output[-1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return open_session(typed).run(None, feeds_of(model))


@pytest.mark.parametrize(
    ("operator", "arguments"),
    [
        ("MultiHeadAttention", "f[b, s, 8], f[b, t, 8], f[b, t, 6], num_heads=2"),
        ("MultiHeadAttention", "f[b, s, 8], f[b, 2, t, 4], f[b, 2, t, 4], num_heads=2"),
        ("MultiHeadAttention", "*[f[b, s, 8]] * 3, *[None] * 3, f[b, 2, p, 4], f[b, 2, p, 4], num_heads=2"),
        ("MultiHeadAttention", f"*[f[b, s, 8]] * 3, *[None] * 3, {SHARED_CACHE}, i32[b, 1, m], num_heads=2"),
        ("MultiHeadAttention", f"*[f[b, 1, 8]] * 3, *[None] * 3, {SHARED_CACHE}, i32[b, 1, m], num_heads=2"),
        ("DecoderMaskedMultiHeadAttention", f"{DECODER_STEP}, output_qk=1"),
    ],
)
def test_attention_scores_match_the_runtime(operator, arguments, tmp_path):
    model = build(f"ms.{operator}({arguments}, outputs=4)")
    assert_predicts(model, feeds_of(model), run_with_scores(model), tmp_path)


def test_a_decoder_gives_the_scores_of_cross_attention_without_a_cache(tmp_path):
    model = build(
        "ms.DecoderMaskedMultiHeadAttention(f[b, 1, 8], *[f[b, 2, t, 4]] * 2, num_heads=2, output_qk=1, outputs=4)"
    )
    model.graph.node[-1].output[1:3] = ["", ""]
    del model.graph.output[1:3]
    assert_predicts(model, feeds_of(model), run_with_scores(model), tmp_path)


def test_a_decoder_has_no_scores_unless_it_is_asked_for_them(tmp_path):
    model = build(f"ms.DecoderMaskedMultiHeadAttention({DECODER_STEP}, outputs=4)")
    assert run_with_scores(model)[3] is None
    assert "tensor" not in json.loads(load(model, tmp_path).to_json())["values"][model.graph.output[3].name]


@pytest.mark.parametrize("projections", ["f[b, s, 64], None, None", "f[b, s, 32], f[b, s, 16], f[b, s, 16]"])
def test_sparse_attention_matches_the_runtime(projections, tmp_path):
    model = build(
        f"ms.SparseAttention({projections}, f[b, 1, m, 16], f[b, 1, m, 16], i32.of([[0, 1]]), i32.of([[0]]), i32.of(3),"
        "i32.of([3, 3]), num_heads=2, kv_num_heads=1, sparse_block_size=16, outputs=3)"
    )
    feeds, session = feeds_of(model), open_session(model)
    values = {name: OrtValue.ortvalue_from_numpy(feed) for name, feed in feeds.items()}
    binding = session.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    node = model.graph.node[-1]
    binding.bind_output(node.output[0])
    for past, present in zip(node.input[3:5], node.output[1:], strict=True):
        binding.bind_ortvalue_output(present, values[past])  # The kernel only updates its cache in place.
    session.run_with_iobinding(binding)
    assert_predicts(model, feeds, binding.copy_outputs_to_cpu(), tmp_path)


LINEAR = 'update_rule="linear", outputs=3) @ 29'


@pytest.mark.parametrize(
    "expression",
    [
        "RNN(f[b, s, 6], f[1, 4, 6], f[1, 4, 4], hidden_size=4, layout=1, outputs=2)",
        "GRU(f[b, s, 6], f[1, 12, 6], f[1, 12, 4], hidden_size=4, layout=1, outputs=2)",
        "LSTM(f[b, s, 6], f[1, 16, 6], f[1, 16, 4], hidden_size=4, layout=1, outputs=2)",
        "CausalConvWithState(f[b, 4, s], f[4, 1, t], dilation=2, outputs=2) @ 29",
        f"LinearAttention(f[b, s, 16], f[b, s, 8], f[b, s, 6], q_num_heads=4, kv_num_heads=2, {LINEAR}",
        f"LinearAttention(f[b, s, 8], f[b, s, 8], f[b, s, 12], q_num_heads=2, kv_num_heads=2, v_num_heads=4, {LINEAR}",
    ],
)
def test_a_standard_form_that_the_runtime_lacks_matches_the_reference(expression, tmp_path):
    model = build(expression)
    feeds = feeds_of(model)
    assert_predicts(model, feeds, ReferenceEvaluator(model).run(None, feeds), tmp_path)


TOKENS = "i32[b, s], i32[b + 1]"
PAGES = "f16[p, m, 2, 8], f16[p, m, 2, 8], i32[b + 1], i32[b], i32[b, 4]"

# The CPU runs none of these. Each is followed by its results, as the descriptions in the operator's schema give them.
DOCUMENTED = {
    "BiasAdd(f[b, s, 8], f[8], f[b, s, 8])": "f[b, s, 8]",
    "BiasSplitGelu(f[b, s, 8], f[8])": "f[b, s, 4]",
    "BiasSoftmax(f[b, s, t], f[b, 1, t], axis=2, is_inner_broadcast=1)": "f[b, s, t]",
    "BiasDropout(f[b, s], f[s], f[b, s], outputs=2)": "f[b, s], truth[b, s]",
    "GemmFastGelu(f[b, s, 8], f[8, t], f[t])": "f[b, s, t]",
    'FusedMatMulActivation(f[b, s, 8], f[t, 8], transB=1, activation="Relu")': "f[b, s, t]",
    # The descriptions are those of `Conv`. The schema's shape inference has the channels last.
    "NhwcConv(f[b, p, m, 4], f[6, 3, 1, 4], strides=[1, 2])": "f[b, p - 2, (m + 1) // 2, 6]",
    "GroupNorm(f16[b, s, t, 8], f[8], f[8], activation=0, groups=2)": "f16[b, s, t, 8]",
    "GroupNorm(f[b, 8, s, t], f[8], f[8], activation=1, groups=2, channels_last=0)": "f[b, 8, s, t]",
    "SkipGroupNorm(f[b, s, t, 8], f[8], f[8], f[b, 8], activation=0, groups=2, outputs=2)": "[f[b, s, t, 8]] * 2",
    "SkipGroupNorm(f[b, s, t, 8], f[8], f[8], f[b, 1, 1, 8], f[8], activation=0, groups=2)": "f[b, s, t, 8]",
    "GemmaRotaryEmbedding(f[b, s, 8], *[f16[b, 4, s, 8]] * 4, outputs=2)": "[f16[b, 4, s, 8]] * 2",
    "RelativePositionBias(f[32, 4], Shape(f[s]), Shape(f[s]), max_distance=8)": "f[1, 4, s, s]",
    "GatedRelativePositionBias(f[b, s, 8], f[8], f[1, 2, s, s], f[4, 6], f[6], f[1, 2, 1, 1], num_heads=2)": (
        "f[b, 2, s, s]"
    ),
    "GatedRelativePositionBias(f[t, 8], f[8], f[1, 2, s, s], f[4, 6], f[6], f[1, 2, 1, 1], i32[b, s], num_heads=2)": (
        "f[b, 2, s, s]"
    ),
    "RestorePadding(f[t, 8], i32[b, s])": "f[b, s, 8]",
    f"PackedAttention(f[t, 8], f[8, 14], f[14], {TOKENS}, num_heads=2, qkv_hidden_sizes=[4, 4, 6])": "f[t, 6]",
    f"PackedMultiHeadAttention(f[t, 2, 3, 4], None, None, None, {TOKENS}, num_heads=2)": "f[t, 8]",
    f"PackedMultiHeadAttention(f[t, 8], f[t, 8], f[t, 6], f[22], {TOKENS}, f[1, 2, s, s], num_heads=2)": "f[t, 6]",
    f"PagedAttention(f16[t, 64], None, None, {PAGES}, num_heads=4, kv_num_heads=2)": "f16[t, 32]",
    f"PagedAttention(f16[t, 32], f16[t, 16], f16[t, 16], {PAGES}, num_heads=4, kv_num_heads=2, outputs=3)": (
        "f16[t, 32], f16[p, m, 2, 8], f16[p, m, 2, 8]"
    ),
    "MultiHeadAttention(f[b, s, 2, 3, 4], num_heads=2)": "f[b, s, 8]",
    "MultiHeadAttention(f[b, s, 8], f[b, t, 2, 2, 4], num_heads=2)": "f[b, s, 8]",
    "Attention(f[b, s, 8], f[8, 24], f[24], i32[b, 1, m, m], num_heads=2)": "f[b, s, 8]",
    "Attention(f[b, s, 8], f[8, 24], f[24], None, f[2, b, 2, m, 4], None, i32.of(7), num_heads=2,"
    "past_present_share_buffer=1, outputs=2)": "f[b, s, 8], f[2, b, 2, m, 4]",
    "CausalConvWithState(f[b, 4, s], f[4, 1, t], state_window=6, outputs=2)": "f[b, 4, s], f[6, b, 4, t - 1]",
    'LinearAttention(f[b, s, 8], f[b, s, 8], f[b, s, 6], q_num_heads=2, kv_num_heads=2, update_rule="linear",'
    "state_window=6, outputs=2)": "f[b, s, 6], f[6, b, 2, 4, 3]",
}


class Zeros:
    """`Zeros(dtype)[2, 3]` is an array of those sizes."""

    def __init__(self, dtype):
        self.dtype = dtype

    def __getitem__(self, sizes):
        return np.zeros(sizes, self.dtype)


@pytest.mark.parametrize("call", DOCUMENTED)
def test_an_operator_without_a_cpu_kernel_follows_its_schema(call, tmp_path):
    model = build(f"ms.{call}")
    results = eval(DOCUMENTED[call], SIZES | {"f": Zeros(np.float32), "f16": Zeros(np.float16), "truth": Zeros(bool)})
    assert_predicts(model, feeds_of(model), [results] if len(model.graph.output) == 1 else results, tmp_path)


def test_data_decides_how_many_tokens_remain_without_padding(tmp_path):
    model = build("ms.RemovePadding(f[b, s, 8], i32[b], outputs=4)")
    rest = [np.zeros(sizes, np.int32) for sizes in [(SIZES["b"], SIZES["s"]), SIZES["b"] + 1, 1]]
    for tokens in 1, SIZES["b"] * SIZES["s"]:
        assert_predicts(model, feeds_of(model), [np.zeros((tokens, 8), np.float32), *rest], tmp_path)
