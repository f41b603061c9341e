"""`python -m metatrace trace`: arguments and exit statuses."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable

from ._core import Error, InputError, ShapeError, parse_dtype

_EXAMPLES = """examples:
  python -m metatrace trace ./Llama-3.1-8B --dtype bfloat16 --optimizer adamw --device cuda -o step.json
  python -m metatrace trace my_package.models:make --input "x=float32[batch,3,224,224]" -o forward.json
  meta-trace fit step.json --budget 80GiB --input input_ids=batch,4096"""
_OPTIMIZERS = ("none", "sgd", "sgd-momentum", "adam", "adamw", "adamw-fused")


def _dtype_among(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        try:
            dtype = parse_dtype(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        if dtype not in choices:
            raise argparse.ArgumentTypeError(f"{dtype} is not one of {', '.join(choices)}")
        return dtype

    return parse


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m metatrace")
    trace = parser.add_subparsers(required=True, dest="command").add_parser(
        "trace",
        help="save the graph of one step of a model, with no weights and no GPU",
        description="Saves the graph of one steady-state step of a model, with no weights and no GPU.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = trace.add_argument
    add("model", help="a Transformers config (a folder, a file or a hub name), or package.module:factory")
    add("-o", "--output", required=True, metavar="FILE", help="where to save the graph")
    add(
        "--optimizer",
        type=str.lower,
        choices=_OPTIMIZERS,
        default="none",
        help="train with it; none, the default, traces inference",
    )
    add(
        "--dtype",
        type=_dtype_among("float32", "float64", "bfloat16", "float16"),
        help="of the weights, such as bf16 (default: the model's own)",
    )
    add(
        "--autocast",
        type=_dtype_among("bfloat16", "float16"),
        metavar="DTYPE",
        help="of the forward pass: bf16 or fp16",
    )
    add("--checkpointing", action="store_true", help="recompute each layer's activations in the backward pass")
    add("--device", default="cpu", help="where the step would run, such as cuda (default: cpu)")
    add("--gpu", metavar="NAME", help="whose kernels to follow on cuda, such as a100 (default: h100)")
    add("--torch", metavar="VERSION", help="which PyTorch to follow, such as 2.13 (default: the running one)")
    add(
        "--input",
        action="append",
        default=[],
        metavar="NAME=DTYPE[SIZES]",
        help="an argument of the model, whose sizes are numbers or names; may be repeated",
    )
    add(
        "--example",
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="trace a named size at this value, which picks the model's branches; may be repeated",
    )
    return parser


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.checkpointing and options.optimizer == "none":
        parser.error("--checkpointing is for training, so it needs --optimizer")
    if not os.path.isdir(os.path.dirname(options.output) or "."):
        parser.error(f"the folder of {options.output} does not exist")
    output = os.path.join(os.getcwd(), options.output)  # The model's code may change the folder.
    try:
        from ._step import trace_step  # It needs PyTorch, which --help does not.
        from ._step.own_files import spared_by

        with spared_by(output, options.model):
            graph = trace_step(
                options.model,
                options.input,
                options.example,
                optimizer=options.optimizer,
                dtype=options.dtype,
                autocast=options.autocast,
                checkpointing=options.checkpointing,
                device=options.device,
                gpu=options.gpu,
                release=options.torch,
            )
        graph.save(output)
    except (Error, ImportError) as error:
        print(f"metatrace: error: {error}", file=sys.stderr)
        return 1 if isinstance(error, ShapeError) else 2
    print(f"Saved {graph!r} to {options.output}")
    if graph.guards:
        print(f"It holds where {' and '.join(f'({guard})' for guard in graph.guards)}.")
        print("Where that is a branch of the model, --example traces the other side.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
