"""The rules that follow PyTorch's CUDA source, against what CUDA does."""

import re
from pathlib import Path

import calls
import notation
import pytest
import real
import standin
import torch
import variations

CALLS = notation.texts(Path(__file__).with_name("kernels.txt"))
GPUS = {(8, 0): "a100", (8, 6): "a10", (8, 9): "l40s", (9, 0): "h100", (10, 0): "b200", (12, 0): "rtx5090"}
# The CPU takes most of these.
REFUSED = [
    "channel_shuffle.default(float32[2, 4, 3, 5]:[60, 15, 1, 3], 2)",
    "layer_norm.default(bfloat16[4, 8], [8], float32[8], float32[8])",
    "native_layer_norm.default(float16[4, 8], [8], float32[8], None, 1e-5)",
    "group_norm.default(bfloat16[4, 8, 3], 2, float32[8], float32[8])",
    "batch_norm.default(bfloat16[4, 8, 3], float32[8], bfloat16[8], None, None, True, 0.1, 1e-5, True)",
    "_softmax_backward_data.default(float32[4, 8], float32[4, 8], 1, bfloat16)",
    "_log_softmax_backward_data.default(float32[4, 8], float16[4, 8], 1, float32)",
    "tensordot.default(int64[4, 8], int64[8, 3], [1], [0])",
    "bilinear.default(int32[4, 5], int32[4, 7], int32[2, 5, 7])",
    "linalg_multi_dot.default([int64[4, 8], int64[8, 3]])",
    "_scaled_dot_product_flash_attention_for_cpu.default(float32[2, 4, 9, 8], float32[2, 4, 7, 8],"
    " float32[2, 4, 7, 8])",
]
if torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0):
    REFUSED += [
        "_scaled_mm.default(float8_e4m3fn[16, 32], float8_e4m3fn[32, 16], float32[], float32[])",
        "_scaled_mm.default(float8_e4m3fn[16, 32]:[1, 16], float8_e4m3fn[32, 16]:[1, 32], float32[], float32[])",
    ]


@pytest.mark.parametrize("text", [*CALLS, *REFUSED])
def test_the_rule_is_eagers(cli, text):
    call = notation.parse(text, "cuda:0")
    want = real.answer(call)
    if want is None or "only supported on CUDA devices with compute capability" in want.get("error", ""):
        pytest.skip("this GPU has no such kernel")
    if standin.work_count and re.search("cusolverDnCreate|cusparseCreate", want.get("error", "")):
        pytest.skip("the stand-in has no cuSOLVER or cuSPARSE")
    assert ("error" in want) == (text in REFUSED) or "@cpu" in text, want
    with calls.Oracle(cli.path, "--gpu", GPUS.get(torch.cuda.get_device_capability(), "h100")) as oracle:
        got = oracle(call)
    assert variations.verdict(call, want, got) == "right", f"eager {calls.show(want)}\nours  {calls.show(got)}"
