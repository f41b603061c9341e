"""Counts the values that meta-trace and three other tools resolve in ONNX models, times each, and prints a table."""

import argparse
import json
import logging
import re
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import onnx
import onnxruntime

import metatrace

PEERS = ("onnx", "onnxruntime", "onnx-shape-inference")
# Words that a formula may hold beside the names of the inputs' sizes.
FORMULA_WORDS = {"min", "max", "floor", "ceil", "ceiling", "trunc", "round", "sqrt", "f32", "mod", "abs"}
FORMULA_WORDS |= {"if", "else", "and", "or", "not"}

WARM_UP = '<ir_version: 9, opset_import: ["" : 18]> g (float[n] x) => (float[n] y) { y = Add(x, x) }'

Result = TypeVar("Result")
Shapes = dict[str, list[int | str]]


def shapes_in(model: onnx.ModelProto) -> Shapes:
    """A size that is left open is `?`."""
    return {
        info.name: [d.dim_value if d.HasField("dim_value") else d.dim_param or "?" for d in kind.shape.dim]
        for info in [*model.graph.input, *model.graph.output, *model.graph.value_info]
        if (kind := info.type.tensor_type).HasField("shape")
    }


def count_resolved(model: onnx.ModelProto, shapes: Shapes) -> int:
    """The nodes' outputs whose every size is a number or a formula of the inputs' sizes, right or not."""
    given = [size for info in model.graph.input for size in shapes.get(info.name, ()) if size != "?"]
    known = FORMULA_WORDS | {word.lower() for word in re.findall(r"\w+", str(given))}

    def is_resolved(size: int | str) -> bool:
        if isinstance(size, int):
            return size >= 0
        return size != "?" and {word.lower() for word in re.findall(r"\b[^\W\d]\w*", size)} <= known

    names = [name for node in model.graph.node for name in node.output if name in shapes]
    return sum(all(map(is_resolved, shapes[name])) for name in names)


def peer_named(name: str) -> Callable[[Path], Callable[[], onnx.ModelProto]]:
    """Gives a function that loads and infers, whose result is a function that gives the model."""
    if name == "onnx-shape-inference":
        import onnx_ir
        from onnx_shape_inference import infer_symbolic_shapes

        return lambda path: partial(onnx_ir.to_proto, infer_symbolic_shapes(onnx_ir.load(path)))
    infer = partial(onnx.shape_inference.infer_shapes, data_prop=True)
    if name == "onnxruntime":
        # Importing it through its package would import PyTorch.
        script = runpy.run_path(str(Path(onnxruntime.__file__).parent / "tools/symbolic_shape_infer.py"))
        infer = partial(script["SymbolicShapeInference"].infer_shapes, auto_merge=True)

    def run(path: Path) -> Callable[[], onnx.ModelProto]:
        model = infer(onnx.load(path, load_external_data=False))
        return lambda: model

    return run


def timed(infer: Callable[[Path], Result], path: Path) -> tuple[Result, float]:
    """The first call on this model, after one on a single node has done whatever a tool does once."""
    infer(path.with_name("warm-up.onnx"))
    start = time.process_time()
    result = infer(path)
    return result, time.process_time() - start


def run_peer(name: str, path: Path) -> None:
    logging.disable(logging.CRITICAL)
    ours = timed(metatrace.load, path)[1]
    result, theirs = timed(peer_named(name), path)
    model = result()
    print(json.dumps([count_resolved(model, shapes_in(model)), ours, theirs]))


def resolved_by_us(model: onnx.ModelProto, graph: metatrace.Graph) -> int:
    dump = json.loads(graph.to_json())
    definitions: dict[str, str] = {}

    def spelled_out(size: int | str) -> int | str:
        """Only the set of its words matters."""
        if isinstance(size, int):
            return size
        return " ".join({part for word in re.findall(r"\w+", size) for part in definitions.get(word, word).split()})

    for name, formula in dump["definitions"].items():
        definitions[name] = str(spelled_out(formula))
    exact = {name: value for name, value in dump["values"].items() if value.keys() == {"tensor"}}
    return count_resolved(model, {name: [*map(spelled_out, value["tensor"]["sizes"])] for name, value in exact.items()})


def row_for(name: str, source: Path, options: argparse.Namespace, scratch: Path) -> str:
    model, path = onnx.load(source, load_external_data=False), scratch / "model.onnx"
    del model.graph.value_info[:]
    for info in model.graph.output:
        info.type.tensor_type.ClearField("shape")
    path.write_bytes(model.SerializeToString())
    onnx.save(onnx.parser.parse_model(WARM_UP), scratch / "warm-up.onnx")
    cells, ours = [], []
    for peer in PEERS:
        command = [sys.executable, __file__, str(path), "--peer", peer]
        try:
            outputs = [
                subprocess.run(command, capture_output=True, cwd=scratch, check=True, timeout=options.timeout).stdout
                for _ in range(options.runs)
            ]
        except subprocess.SubprocessError as error:
            cells += ["too slow" if isinstance(error, subprocess.TimeoutExpired) else "fails", ""]
            continue
        runs = [json.loads(output.splitlines()[-1]) for output in outputs]
        ours += [own for _, own, _ in runs]
        cells += [f"{runs[0][0]:,}", f"{statistics.median(theirs / own for _, own, theirs in runs):,.1f}"]
    values = sum(bool(name) for node in model.graph.node for name in node.output)
    resolved = resolved_by_us(model, metatrace.load(path))
    return f"| {name} | {values:,} | {resolved:,} | {1e3 * statistics.median(ours):.1f} ms | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="NAME=FILE")
    parser.add_argument("--runs", type=int, default=3, help="processes for each other tool")
    parser.add_argument("--timeout", type=int, default=300, help="in seconds, for each other tool")
    parser.add_argument("--peer", choices=PEERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        run_peer(options.peer, Path(options.models[0]))
        return
    print(f"| Model | Values | Ours | time | {' | '.join(f'{peer} | ratio' for peer in PEERS)} |")
    print("|---" + "|--:" * (3 + 2 * len(PEERS)) + "|")
    for name, _, source in (model.partition("=") for model in options.models):
        with tempfile.TemporaryDirectory() as folder:
            print(row_for(name, Path(source), options, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
