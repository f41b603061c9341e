"""Runs an exported program on real tensors, node by node, and holds a dump against what happened."""

import math
import re
import struct

import torch

FUNCTIONS = {"min": min, "max": max, "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "round": round}
FUNCTIONS |= {"sqrt": math.sqrt, "f32": lambda x: struct.unpack("f", struct.pack("f", x))[0]}


def describe(value):
    if not isinstance(value, torch.Tensor):
        return value
    return {
        "dtype": str(value.dtype).removeprefix("torch."),
        "sizes": list(value.shape),
        "strides": value.stride(),
        "offset": value.storage_offset(),
        "storage": value.untyped_storage()._cdata,
        "requires_grad": value.requires_grad,
    }


class Recorder(torch.fx.Interpreter):
    """Describes each value as it is made, since a later node may change it in place."""

    def __init__(self, module):
        super().__init__(module, garbage_collect_values=False)
        self.seen = {}

    def run_node(self, node):
        value = super().run_node(node)
        if node.op != "output" and isinstance(value, torch.Tensor | int | float):
            self.seen[node.name] = describe(value)
        return value


def run_eagerly(program, arguments):
    recorder = Recorder(program.graph_module)
    with torch.no_grad():
        tokens = [torch.empty(0) for _ in program.graph_signature.input_tokens]
        recorder.run(*tokens, *program._graph_module_flat_inputs(arguments, {}))
    return recorder.seen


class Point:
    """A dump's formulas, at the sizes of one real run."""

    def __init__(self, dump, truth):
        self.dump, self.truth, self.names = dump, truth, {}
        for name, ours in dump["values"].items():
            if name in truth and (name in dump["inputs"] or re.search(r"\bu\d", str(ours))):
                real = truth[name]
                pairs = zip(ours["tensor"]["sizes"], real["sizes"], strict=True) if "tensor" in ours else []
                for formula, size in [*pairs, (ours.get("int", ours.get("float")), real)]:
                    if formula in dump["symbols"]:
                        self.names.setdefault(formula, size)
                    elif shifted := re.fullmatch(r"(u\d+) \+ (\d+)", str(formula)):
                        self.names.setdefault(shifted[1], size - int(shifted[2]))
        for name, formula in dump["definitions"].items():
            self.names[name] = self(formula)

    def __call__(self, formula):
        return eval(formula, {"__builtins__": FUNCTIONS}, self.names) if isinstance(formula, str) else formula

    def holds(self, key):
        """Leaves out a guard on data that no value shows."""
        hidden = self.dump["symbols"].keys() - self.names.keys()
        return all(self(guard) for guard in self.dump[key] if not hidden & set(re.findall(r"\w+", guard)))

    def check(self, with_layout):
        storages = set()
        for name, real in self.truth.items():
            ours = self.dump["values"].get(name)
            if ours is None and not isinstance(real, dict):
                continue  # An input that export made a constant.
            assert "unknown" not in ours and "recorded" not in ours, (name, ours)
            if not isinstance(real, dict):
                if "bool" not in ours:
                    assert self(ours.get("int", ours.get("float"))) == real, name
                continue
            ours = ours["tensor"]
            assert (ours["dtype"], list(map(self, ours["sizes"]))) == (real["dtype"], real["sizes"]), name
            assert ours.get("requires_grad", False) == real["requires_grad"], name
            if with_layout and 0 not in real["sizes"]:
                for size, stride, expected in zip(real["sizes"], ours["strides"], real["strides"], strict=True):
                    assert size == 1 or self(stride) == expected, (name, ours, real)
                assert self(ours["offset"]) == real["offset"], name
                storages.add((ours["storage"], real["storage"]))
        assert len(storages) == len({ours for ours, _ in storages}) == len({real for _, real in storages})
