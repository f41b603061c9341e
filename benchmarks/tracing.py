"""Times a symbolic trace of Llama's forward and backward pass beside `FakeTensorMode` with a `ShapeEnv`."""

import argparse
import copy
import gc
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

import metatrace


def llama(layers: int) -> torch.nn.Module:
    """With the widths of Llama 3 8B."""
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        use_cache=False,
    )
    with torch.device("meta"):
        return transformers.LlamaForCausalLM(config)


def step(model: torch.nn.Module, ids: torch.Tensor) -> Any:
    output = model(ids, labels=ids)
    output.loss.backward()
    return output.logits


def ours(model: torch.nn.Module, ids: torch.Tensor) -> Callable[[], Any]:
    def run() -> Any:
        graph = metatrace.trace(step, (model, ids), dynamic_shapes=(None, {0: "batch", 1: "seq"}))
        return graph.values[graph.outputs[0]].sizes

    return run


def theirs(model: torch.nn.Module, ids: torch.Tensor) -> Callable[[], Any]:
    """Its weights are made fake before the clock starts. Without the Python dispatcher, both sizes would be fixed."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    model = copy.deepcopy(model)
    with mode:
        model.to_empty(device="cpu")
    context = StatelessSymbolicContext(dynamic_sizes=[DimDynamic.DYNAMIC] * 2)

    def run() -> Any:
        fake = mode.from_tensor(ids, symbolic_context=context)
        with mode, enable_python_dispatcher():
            return step(model, fake).shape

    return run


def seconds(run: Callable[[], Any]) -> float:
    gc.collect()
    start = time.process_time()
    sizes = run()
    elapsed = time.process_time() - start
    if any(str(size).isdigit() for size in sizes[:2]):
        raise SystemExit(f"the logits' sizes {sizes} did not stay symbolic, so the comparison would not be fair")
    return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, nargs="+", default=[2, 4, 8, 32])
    parser.add_argument("--rounds", type=int, default=5, help="after one that warms both sides up")
    options = parser.parse_args()

    print("| Layers | PyTorch | Ours | Ratio |")
    print("|--:|--:|--:|--:|")
    ids = torch.zeros(4, 128, dtype=torch.long)
    for layers in options.layers:
        model = llama(layers)
        rounds = [[seconds(side(model, ids)) for side in (theirs, ours)] for _ in range(1 + options.rounds)]
        slow, fast = map(statistics.median, zip(*rounds[1:], strict=True))
        print(f"| {layers} | {slow:.2f} s | {fast:.3f} s | {slow / fast:.1f} |", flush=True)


if __name__ == "__main__":
    main()
