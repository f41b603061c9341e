"""Prints the CPU seconds that PyTorch takes to load a .pt2 file and to propagate it symbolically, as JSON."""

import json
import sys
import time
from typing import Any

import torch
import torch._dynamo  # Loading imports this on first use, and imports are not to count.
import torch._export.serde.serialize
import torch.export.pt2_archive._package
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv


def fresh_inputs(graph: torch.fx.Graph, env: ShapeEnv) -> list[Any]:
    """The program's inputs in a new environment, with the file's symbols and ranges, and none of its results."""
    symbols: dict[Any, Any] = {}

    def size(value: Any) -> Any:
        if not isinstance(value, torch.SymInt):
            return value
        old = value.node.shape_env
        for symbol in value.node.expr.free_symbols - symbols.keys():
            hint = int(old.backed_var_to_val[symbol])
            symbols[symbol] = env.create_symbol(hint, ConstantSource(str(symbol)), DimDynamic.DYNAMIC)
            bounds = old.var_to_range[symbol]
            env.constrain_symbol_range(symbols[symbol], bounds.lower, bounds.upper)
        return env.create_symintnode(value.node.expr.xreplace(symbols), hint=value.node.hint)

    def convert(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return size(value)
        sizes, strides = [size(n) for n in value.shape], [size(n) for n in value.stride()]
        return torch.empty_strided(sizes, strides, dtype=value.dtype, device=value.device)

    return [convert(node.meta["val"]) for node in graph.find_nodes(op="placeholder")]


def main() -> None:
    start = time.process_time()
    program = torch.export.load(sys.argv[1])
    loaded = time.process_time()

    env = ShapeEnv()
    with FakeTensorMode(shape_env=env), enable_python_dispatcher(), torch.no_grad():
        torch.fx.Interpreter(program.graph_module).run(*fresh_inputs(program.graph, env))
    print(json.dumps({"load": loaded - start, "propagate": time.process_time() - loaded}))


if __name__ == "__main__":
    main()
