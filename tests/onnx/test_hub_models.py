"""Models as people download them, against ONNX Runtime on every value."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import matmul_nbits_quantizer
from runtime import Observer, Point, depends_on_data, open_session

import metatrace

MINILM = "Xenova/all-MiniLM-L6-v2"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
# Data decides the sizes that these make, unless they work on constants.
SOURCES_OF_DATA_SIZES = ("NonZero", "Range")


def tokens(batch, length):
    return np.arange(batch * length).reshape(batch, length) % 50 + 10


def sentences(batch, length):
    ids = tokens(batch, length)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def phonemes(batch, length):
    # Without noise, two runs give the same output.
    return {"input": tokens(batch, length), "input_lengths": np.full(batch, length), "scales": np.float32([0, 1, 0])}


def utterance(length):
    return {"input_ids": tokens(1, length), "style": np.full((1, 256), 0.1, np.float32), "speed": np.float32([4])}


SENTENCES = [sentences(1, 5), sentences(3, 17)]
MODELS = {
    "minilm": (MINILM, "onnx/model.onnx", SENTENCES),
    "minilm-quantized": (MINILM, "onnx/model_quantized.onnx", SENTENCES),
    "piper": (
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        [phonemes(1, 3), phonemes(2, 9)],
    ),
    "kokoro": (KOKORO, "onnx/model.onnx", [utterance(3), utterance(5)]),
    "kokoro-quantized": (KOKORO, "onnx/model_quantized.onnx", [utterance(3), utterance(5)]),
}


def download(name):
    try:
        return hf_hub_download(*MODELS[name][:2])
    except OSError as error:
        pytest.skip(f"the model hub does not give {name}: {error}")


def compare(path, runs):
    """Returns the dump."""
    dump, observe = json.loads(metatrace.load(path).to_json()), Observer(onnx.load(path))
    for feeds in runs:
        point = Point(dump, observe(feeds))
        assert point.broken_guards() == []
        assert point.faults() == []
    return dump


@pytest.mark.parametrize("name", MODELS)
def test_every_value_matches_the_runtime(name):
    dump = compare(download(name), MODELS[name][2])
    from_data = set()
    for node in dump["nodes"]:
        made = {output for output in node["outputs"] if output and depends_on_data(dump, output)}
        assert not made or from_data & {*node["inputs"]} or node["op"].split(".")[1] in SOURCES_OF_DATA_SIZES, node
        from_data |= {*node["outputs"]} if made or from_data & {*node["inputs"]} else set()
    assert bool(from_data) != name.startswith("minilm")


@pytest.mark.parametrize("name", ["minilm", "minilm-quantized"])
def test_the_form_that_the_runtime_fuses(name, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(download(name), options)
    dump = compare(tmp_path / "fused.onnx", SENTENCES)
    assert any(node["op"].startswith("com.microsoft.") for node in dump["nodes"])


def test_the_form_with_weights_of_four_bits(tmp_path):
    quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(onnx.load(download("minilm")), block_size=32)
    quantizer.process()
    onnx.save(quantizer.model.model, tmp_path / "q4.onnx")
    dump = compare(tmp_path / "q4.onnx", SENTENCES)
    assert any(node["op"] == "com.microsoft.MatMulNBits.1" for node in dump["nodes"])


@pytest.mark.parametrize("name", MODELS)
def test_an_annotated_copy_is_valid_and_gives_the_same_outputs(name, tmp_path):
    path, feeds = download(name), MODELS[name][2][1]
    metatrace.onnx.infer_shapes_path(path, tmp_path / "annotated.onnx")
    annotated = onnx.load(tmp_path / "annotated.onnx")
    onnx.checker.check_model(annotated, full_check=name != "kokoro")  # Its own STFT fails the full check.
    results = [open_session(model).run(None, feeds) for model in (onnx.load(path), annotated)]
    np.testing.assert_equal(*results)
    infos = annotated.graph.value_info
    assert {info.name for info in infos} >= {name for node in annotated.graph.node for name in node.output if name}
    assert any("*" in dim.dim_param or "min(" in dim.dim_param for i in infos for dim in i.type.tensor_type.shape.dim)
