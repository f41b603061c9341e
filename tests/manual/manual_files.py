"""The files that the manual's examples find in their folder, beside `examples/`."""

import json
import runpy
import subprocess

import onnx
import safetensors.torch
import torch

LLAMA_8B = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
}

MODEL_PY = """\
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        y = x @ torch.ones(5, 2)
        return y.view(-1, 4)
"""

MODEL_ONNX = """
<ir_version: 10, opset_import: ["": 21]>
model (float[batch, 3, height, width] image) => (float[batch, ?] features) {
    pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (image)
    features = Flatten(pooled)
}
"""

ROWS_ONNX = """
<ir_version: 10, opset_import: ["": 21]>
rows (float[n, 3] x) => (seq(float[1, 3]) rows) { rows = SplitToSequence(x) }
"""

CALLS = """\
{"op": "aten.t.default", "args": [{"tensor": {"dtype": "float32", "sizes": [2, 3], "storage": 7}}]}
{"op": "aten.t.default", "kwargs": {"self": {"tensor": {"dtype": "float32", "sizes": [2, 3, "n"]}}}}
"""


def write(folder, program):
    (folder / "Llama-3.1-8B").mkdir()
    (folder / "Llama-3.1-8B/config.json").write_text(json.dumps(LLAMA_8B))
    (folder / "model.py").write_text(MODEL_PY)
    onnx.save(onnx.parser.parse_model(MODEL_ONNX), folder / "model.onnx")
    onnx.save(onnx.parser.parse_model(ROWS_ONNX), folder / "rows.onnx")
    (folder / "calls.jsonl").write_text(CALLS)

    # The bundled transformer's checkpoint, and the same weights but for one element.
    example = runpy.run_path(str(folder / "examples/tiny_transformer.py"))
    model = example["Transformer"](example["Config"]())
    torch.save({"model": model.state_dict(), "step": 1000}, folder / "step-1000.pt")
    convert = [program, "checkpoint", "convert", "step-1000.pt", "step-1000", "--to", "dcp", "--ranks", "4"]
    subprocess.run(convert, cwd=folder, check=True)
    weights = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    safetensors.torch.save_file(weights, folder / "before.safetensors")
    weights["layers.0.mlp_norm.weight"][3] = 1.5
    safetensors.torch.save_file(weights, folder / "after.safetensors")
