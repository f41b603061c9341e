"""Runs a model in ONNX Runtime, and holds a dump against what happened."""

import contextlib
import math
import re
import struct

import numpy as np
import onnx
import onnxruntime

FUNCTIONS = {"min": min, "max": max, "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "round": round}
FUNCTIONS |= {"sqrt": math.sqrt, "f32": lambda x: struct.unpack("f", struct.pack("f", x))[0]}


def open_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def describe(value):
    """A tensor is its dtype and sizes, a sequence a list of those, and an empty optional None."""
    if value is None or isinstance(value, list):
        return value and [describe(item) for item in value]
    return "string" if value.dtype.kind in "OUS" else value.dtype.name, tuple(value.shape)


class Observer:
    """Makes every value of the top-level graph an output, without what the file declares about it."""

    def __init__(self, model):
        exposed = onnx.ModelProto()
        exposed.CopyFrom(model)
        self.names = [name for node in model.graph.node for name in node.output if name]
        del exposed.graph.output[:], exposed.graph.value_info[:]
        exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self.names)
        self.session = open_session(exposed)

    def __call__(self, feeds):
        values = feeds | dict(zip(self.names, self.session.run(self.names, feeds), strict=True))
        return {name: describe(value) for name, value in values.items()}


def random_feeds(model, sizes, generator):
    """`sizes` has the value of each name. Integers are 0, which is an index everywhere."""
    feeds = {}
    for info in model.graph.input:
        kind = info.type.tensor_type
        shape = [eval(dim.dim_param, {}, sizes) if dim.dim_param else dim.dim_value for dim in kind.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        numbers = np.asarray(generator.standard_normal(shape))
        if dtype.kind == "O":
            feeds[info.name] = np.where(numbers > 0, "a b", "c").astype(object)
        else:
            feeds[info.name] = np.array({"f": numbers, "b": numbers > 0}.get(dtype.kind, 0 * numbers)).astype(dtype)
    return feeds


class Point:
    """A dump's formulas, at the sizes of one run. A size from data is read off the first value that has it."""

    def __init__(self, dump, seen, names=()):
        self.dump, self.seen, self.names = dump, seen, dict(names)
        for name in [*dump["inputs"], *dump["values"]]:
            for formula, size in self.pairs(name):
                if formula in dump["symbols"] and (name in dump["inputs"] or re.fullmatch(r"u\d+", formula)):
                    self.names.setdefault(formula, size)
        for name, formula in dump["definitions"].items():
            with contextlib.suppress(NameError, ArithmeticError):
                self.names[name] = self(formula)

    def pairs(self, name):
        ours, real = self.dump["values"][name], self.seen.get(name)
        if isinstance(real, list) and len(ours.get("container", {}).get("items", ())) == 1:
            return [(ours["container"]["items"][0]["count"], len(real))]
        return zip(ours.get("tensor", {}).get("sizes") or (), real[1], strict=False) if isinstance(real, tuple) else ()

    def __call__(self, formula):
        return eval(formula, {"__builtins__": FUNCTIONS}, self.names) if isinstance(formula, str) else formula

    def broken_guards(self):
        """Leaves out a guard on data that no size shows."""
        ranges = [f"{name} >= {ends['min']}" for name, ends in self.dump["symbols"].items() if ends["min"] is not None]
        ranges += [f"{name} <= {ends['max']}" for name, ends in self.dump["symbols"].items() if ends["max"] is not None]
        return [guard for guard in ranges + self.dump["guards"] if not self.holds(guard)]

    def holds(self, guard):
        try:
            return self(guard)
        except NameError:
            return True
        except ArithmeticError:
            return False

    def agrees(self, ours, real):
        if "tensor" in ours:
            return (ours["tensor"]["dtype"], tuple(map(self, ours["tensor"]["sizes"]))) == real
        container = ours["container"]
        if not self(container.get("present", True)):
            return real is None
        items = [item["sizes"] for item in container["items"] for _ in range(self(item["count"]))]
        real = real if container["sequence"] else [real]
        return len(items) == len(real) and all(
            dtype == container["dtype"] and (formulas is None or self.covers(formulas, sizes))
            for formulas, (dtype, sizes) in zip(items, real, strict=True)
        )

    def covers(self, formulas, sizes):
        pairs = zip(formulas, sizes, strict=False)
        return len(formulas) == len(sizes) and all(ours is None or self(ours) == size for ours, size in pairs)

    def verdict(self, name):
        ours = self.dump["values"][name]
        if "unknown" in ours or "recorded" in ours:
            return "unknown"
        try:
            return "right" if self.agrees(ours, self.seen[name]) else "wrong"
        except NameError:
            return "from data"  # It hangs on a symbol that no size of this run shows by itself.

    def faults(self, accepted=("right",)):
        return [
            f"{name} is {verdict}: {self.dump['values'][name]}, and ran as {self.seen[name]}"
            for name in self.seen
            if (verdict := self.verdict(name)) not in accepted
        ]


def depends_on_data(dump, name):
    names = {symbol for symbol in dump["symbols"] if re.fullmatch(r"u\d+", symbol)}
    for defined, formula in dump["definitions"].items():
        if names & set(re.findall(r"\w+", formula)):
            names.add(defined)
    return bool(names & set(re.findall(r"\w+", str(dump["values"][name]))))
