"""Calls of attention and dropout, and what eager does for them.

Run as a script, it adds what the installed PyTorch does on the current GPU to `attention_on_cuda.json`. That file's
figures are from PyTorch's own CUDA build, on a CUDA runtime that reports a given compute capability and whose kernels
do nothing. The choice of kernel, the strides and the allocations are all decided on the host. cuDNN asked for no
workspace.
"""

import contextlib
import json
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

RECORDED = Path(__file__).with_name("attention_on_cuda.json")
# The bytes that cuBLASLt takes, and that cuBLAS takes before Hopper and since.
WORKSPACES = (2**20, 8 * 2**20 + 2**17, 2**25)

# `t` makes a tensor, by default of bfloat16, and `h` one whose heads lie side by side, as a model's do.
ATTENTION = {
    "plain": "t(2, 4, 200, 16), t(2, 4, 250, 16), t(2, 4, 250, 16)",
    "heads side by side": "h(2, 4, 200, 16), h(2, 4, 200, 16), h(2, 4, 200, 16), is_causal=True",
    "float32": "*[t(2, 4, 200, 16, dtype=float32)] * 3",
    "float64": "*[h(2, 4, 200, 16, dtype=float64)] * 3, is_causal=True",
    "boolean mask": "t(2, 4, 200, 16), *[t(2, 4, 300, 16)] * 2, t(200, 300, dtype=bool)",
    "aligned mask": "t(2, 4, 200, 16), *[t(2, 4, 304, 16)] * 2, t(2, 1, 200, 304)",
    "mask of 3 dimensions": "*[t(2, 4, 200, 16)] * 3, t(4, 200, 200)",
    "transposed mask": "*[h(2, 4, 200, 16)] * 3, t(200, 200).t()",
    "learned mask": "*[t(2, 4, 200, 16)] * 3, learned(t(200, 200))",
    "causal with more keys": "t(2, 4, 200, 16), *[t(2, 4, 300, 16)] * 2, is_causal=True",
    "grouped": "h(2, 4, 200, 16), *[h(2, 2, 200, 16)] * 2, enable_gqa=True",
    "grouped with a mask": "h(2, 4, 200, 16), *[h(2, 2, 200, 16)] * 2, t(200, 200, dtype=bool), enable_gqa=True",
    "grouped float32": "t(2, 4, 200, 16, dtype=float32), *[t(2, 2, 200, 16, dtype=float32)] * 2, enable_gqa=True",
    "grouped apart": "h(2, 4, 200, 16), h(2, 2, 200, 16), h(2, 1, 200, 16), enable_gqa=True",
    "one key head": "h(2, 4, 200, 16), *[t(2, 1, 200, 16)] * 2",
    "one batch of keys": "h(2, 4, 200, 16), *[t(1, 4, 200, 16)] * 2",
    "no batch": "*[h(1, 4, 200, 16)[0]] * 3",
    "no batch with a mask": "*[t(4, 200, 16)] * 3, t(200, 200, dtype=bool)",
    "no heads": "*[t(200, 16)] * 3",
    "one key": "t(2, 4, 200, 16), *[t(2, 4, 1, 16)] * 2",
    "one query": "t(2, 4, 1, 16), *[t(2, 4, 100, 16)] * 2",
    "one query with dropout": "t(2, 4, 1, 16), *[t(2, 4, 100, 16)] * 2, dropout_p=0.5",
    "dropout of a tenth": "*[t(2, 4, 200, 16)] * 3, dropout_p=0.1",
    "dropout of a quarter": "*[t(2, 4, 200, 16)] * 3, dropout_p=0.25",
    "dropout on the math path": "*[t(2, 4, 200, 6, dtype=float32)] * 3, dropout_p=0.1, scale=-1.0",
    "padded heads": "*[h(2, 4, 200, 12)] * 3",
    "heads of one element": "*[t(2, 4, 1, 200).mT] * 3",
    "strided heads": "t(2, 4, 16, 200).mT, *[t(2, 4, 200, 16)] * 2",
    "unaligned rows": "h(2, 4, 200, 17)[..., :16], *[t(2, 4, 200, 16)] * 2",
    "unaligned start": "*[t(2, 4, 200, 16)] * 2, t(2, 4, 200, 24)[..., 1:17]",
    "narrower value": "*[h(2, 4, 200, 24)] * 2, h(2, 4, 200, 16)",
    "heads of 192 and 128": "*[t(2, 4, 20, 192)] * 2, t(2, 4, 20, 128)",
    "heads of 160": "*[t(2, 4, 20, 160)] * 3",
    "heads of 208": "*[t(2, 4, 20, 208)] * 3",
    "heads of 256": "*[t(2, 4, 20, 256)] * 3",
    "heads of 256 with dropout": "*[t(2, 4, 20, 256)] * 3, dropout_p=0.1",
    "heads of 264": "*[t(2, 4, 20, 264)] * 3",
    "a batch beyond the grid": "*[t(65537, 2, 2, 8)] * 3",
    "no keys": "h(2, 4, 200, 16), *[t(2, 4, 0, 16)] * 2",
}
WEIGHTS = "32, 4, f(96, 32), f(96), f(32, 32), f(32)"
LAYER = "1e-5, *[f(32)] * 4, f(800, 32), f(800), f(32, 800), f(32)"
# `f` makes a tensor of float32.
OTHERS = {
    "only math": "only(MATH, *[t(2, 4, 200, 16)] * 3, is_causal=True)",
    "only efficient": "only(EFFICIENT_ATTENTION, *[t(2, 4, 200, 16)] * 3, t(200, 200, dtype=bool))",
    "only cuDNN": "only(CUDNN_ATTENTION, *[t(2, 4, 200, 16)] * 3)",
    "math with its weights": "aten._scaled_dot_product_attention_math(*[t(2, 4, 200, 16)] * 3)[0]",
    "safe softmax": "aten._safe_softmax(f(400, 500), -1)",
    **{
        name: f"torch.{name}(f(40, 60, 50).mT, 0.5, True)"
        for kind in ("dropout", "alpha_dropout", "feature_dropout", "feature_alpha_dropout")
        for name in (kind, kind + "_")
    },
    "dropout of all": "torch.dropout(f(400, 500), 1.0, True)",
    "dropout outside training": "torch.dropout(f(400, 500), 0.5, False)",
    "native_dropout": "torch.native_dropout(f(400, 500), 0.5, True)[0]",
    "native_dropout_backward": "aten.native_dropout_backward(f(400, 500), t(400, 500, dtype=bool), 2.0)",
    "self-attention": f"multi_head(*[f(3, 100, 32)] * 3, {WEIGHTS}, None, False)",
    "self-attention with weights": f"multi_head(*[f(3, 100, 32)] * 3, {WEIGHTS})",
    "self-attention with a mask": f"multi_head(*[f(3, 100, 32)] * 3, {WEIGHTS}, t(3, 100, dtype=bool), False, True, 1)",
    "cross-attention": f"multi_head(f(300, 4, 32), *[f(300, 4, 32)] * 2, {WEIGHTS}, None, False)",
    "three inputs": f"multi_head(f(300, 4, 32), f(300, 4, 32), f(300, 4, 32), {WEIGHTS}, None, False)",
    "encoder layer": f"torch._transformer_encoder_layer_fwd(f(3, 100, 32), {WEIGHTS}, False, False, {LAYER})",
    "encoder layer, norm first": f"torch._transformer_encoder_layer_fwd(f(3, 400, 32), {WEIGHTS}, True, True, {LAYER})",
}
CASES = {
    **{name: f"attend({operands})" for name, operands in ATTENTION.items()},
    **{f"{name}, for training": f"train({operands})" for name, operands in ATTENTION.items() if name[:8] == "heads of"},
    **OTHERS,
}


def run(source, device):
    """Returns the result, and the number of the attention kernel if the case leaves that open."""
    kernels = []

    def t(*sizes, dtype=torch.bfloat16):
        return torch.empty(sizes, dtype=dtype, device=device)

    def attend(*args, **kwargs):
        if args[1].numel():
            kernels.append(torch._fused_sdp_choice(*args, **kwargs))
        return torch.nn.functional.scaled_dot_product_attention(*args, **kwargs)

    def train(query, *args, **kwargs):
        with torch.enable_grad():
            return attend(query.requires_grad_(), *args, **kwargs)

    def only(kernel, *args, **kwargs):
        with sdpa_kernel(kernel):
            return torch.nn.functional.scaled_dot_product_attention(*args, **kwargs)

    names = {"float32": torch.float32, "float64": torch.float64, "bool": torch.bool, **SDPBackend.__members__}
    names |= {"torch": torch, "aten": torch.ops.aten, "t": t, "attend": attend, "train": train, "only": only}
    names["f"] = lambda *sizes: t(*sizes, dtype=torch.float32)
    names["h"] = lambda batch, heads, length, size, **options: t(batch, length, heads, size, **options).transpose(1, 2)
    names["learned"] = torch.enable_grad()(lambda tensor: tensor.requires_grad_()[:])
    names["multi_head"] = lambda *args: torch._native_multi_head_attention(*args)[0]
    with torch.no_grad():
        return eval(source, names), *(kernels or [None])


def peak_of(changes):
    live = peak = 0
    for change in changes:
        live += change
        peak = max(peak, live)
    return peak


def on_cuda(source):
    """The kernel, the result's strides and the peak, without the workspace that cuBLAS takes for each call."""
    run(source, "cuda")
    torch.cuda.memory._record_memory_history(context=None, clear_history=True)
    result, kernel = run(source, "cuda")
    events = torch.cuda.memory._snapshot()["device_traces"][0]
    torch.cuda.memory._record_memory_history(None)
    signs = {"alloc": 1, "free_completed": -1}
    changes = [signs.get(event["action"], 0) * event["size"] for event in events if event["size"] not in WORKSPACES]
    return [kernel, list(result.stride()), peak_of(changes)]


def record():
    """Each case has its distinct outcomes, with the targets that gave each."""
    recorded = json.loads(RECORDED.read_text()) if RECORDED.exists() else {}
    target = "{}.{}/{}{}".format(*torch.__version__.split(".")[:2], *torch.cuda.get_device_capability())
    for name, source in CASES.items():
        outcomes = {where: outcome for outcome, targets in recorded.get(name, []) for where in targets.split()}
        with contextlib.suppress(RuntimeError):
            outcomes[target] = on_cuda(source)
        distinct = [outcome for at, outcome in enumerate(outcomes.values()) if outcome not in [*outcomes.values()][:at]]
        recorded[name] = [[one, " ".join(sorted(key for key in outcomes if outcomes[key] == one))] for one in distinct]
    RECORDED.write_text(
        "{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(recorded[name])}" for name in CASES) + "\n}\n"
    )


if __name__ == "__main__":
    record()
