"""Builds ONNX models from Python expressions such as `Reshape(f[a, b, 4], [0, -1]) @ 13`.

A capitalised name is an operator, and `ms.Name` one of `com.microsoft`. `f[a, 3]` is a new float input, and each dtype
has such a name. Any other name is a size. Numbers and lists are constants, and `f.of(...)` is one of that dtype.
A function as an attribute is a subgraph, whose parameters' defaults give their dtypes. `outputs=2` gives a list, and
`@ 13` the operator set.
"""

import inspect
import itertools

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

DEFAULT_OPSET = 23
DTYPES = {
    "f": np.float32,
    "f16": np.float16,
    "f64": np.float64,
    "bf16": ml_dtypes.bfloat16,
    "i4": ml_dtypes.int4,
    "i8": np.int8,
    "i32": np.int32,
    "i64": np.int64,
    "u8": np.uint8,
    "truth": np.bool_,
    "text": np.object_,
}


class Value:
    def __init__(self, builder, name):
        self.builder, self.name = builder, name

    def __matmul__(self, opset):
        self.builder.opset = opset
        return self


class Values(list):
    def __matmul__(self, opset):
        return self[0] @ opset


class Size:
    """Arithmetic on it gives the text of an expression."""

    def __init__(self, text):
        self.text = text

    def __str__(self):
        return self.text

    def __add__(self, other):
        return Size(f"({self} + {other})")

    def __mul__(self, other):
        return Size(f"({self} * {other})")


class Type:
    def __init__(self, builder, dtype):
        self.builder, self.dtype = builder, np.dtype(dtype)
        self.number = helper.np_dtype_to_tensor_dtype(self.dtype)

    def __getitem__(self, sizes):
        sizes = [size if isinstance(size, int) else str(size) for size in np.ravel(np.array(sizes, object))]
        name = f"in{len(self.builder.inputs)}"
        self.builder.inputs.append(helper.make_tensor_value_info(name, self.number, sizes))
        return Value(self.builder, name)

    def of(self, elements):
        return np.array(elements, self.dtype)

    def ones(self, *sizes):
        return np.ones(sizes, self.dtype)

    def info(self, name):
        return helper.make_tensor_value_info(name, self.number, None)


class SequenceOf:
    def __init__(self, item):
        self.item = item

    def info(self, name):
        return helper.make_tensor_sequence_value_info(name, self.item.number, None)


class Domain:
    def __init__(self, builder, name):
        self.builder, self.name = builder, name

    def __getattr__(self, operator):
        return lambda *inputs, **attributes: self.builder.node(self.name, operator, inputs, **attributes)


class Builder(dict):
    """The namespace in which an expression is evaluated."""

    def __init__(self):
        super().__init__({name: Type(self, dtype) for name, dtype in DTYPES.items()})
        self.update(ms=Domain(self, "com.microsoft"), sequence=SequenceOf)
        self.inputs, self.nodes, self.opset = [], [], DEFAULT_OPSET
        self.numbers = itertools.count()

    def __missing__(self, name):
        return getattr(Domain(self, ""), name) if name[0].isupper() else Size(name)

    def name_of(self, operand):
        if operand is None or isinstance(operand, Value):
            return operand.name if operand else ""
        array = np.array(operand)
        if array.dtype == np.float64 and not isinstance(operand, np.ndarray):
            array = array.astype(np.float32 if array.size else np.int64)
        return self.node("", "Constant", [], value=array).name

    def attribute(self, operator, value):
        if isinstance(value, Type):
            return value.number
        if isinstance(value, np.ndarray):
            return numpy_helper.from_array(value)
        return self.subgraph(operator, value) if inspect.isfunction(value) else value

    def subgraph(self, operator, function):
        outer, self.nodes = self.nodes, []
        inputs = [kind.info(f"arg{next(self.numbers)}") for kind in function.__defaults__ or ()]
        if operator == "Loop":  # The runtime wants to be told that the index and the condition are scalars.
            for info in inputs[:2]:
                info.type.tensor_type.shape.SetInParent()
        results = function(*(Value(self, info.name) for info in inputs))
        results = [self.node("", "Identity", [each]) for each in (results if isinstance(results, tuple) else [results])]
        nodes, self.nodes = self.nodes, outer
        kind = inputs[0].type if operator == "SequenceMap" else None
        outputs = [onnx.ValueInfoProto(name=each.name, type=kind) for each in results]
        return helper.make_graph(nodes, "body", inputs, outputs)

    def node(self, domain, operator, inputs, outputs=None, **attributes):
        inputs = [self.name_of(operand) for operand in inputs]
        attributes = {name: self.attribute(operator, value) for name, value in attributes.items()}
        names = [f"{operator}{next(self.numbers)}" for _ in range(outputs or 1)]
        self.nodes.append(helper.make_node(operator, inputs, names, domain=domain, **attributes))
        values = Values(Value(self, name) for name in names)
        return values if outputs else values[0]


def build(expression):
    """The model's outputs are those of its last node, with no type."""
    builder = Builder()
    eval(expression, builder)
    outputs = [onnx.ValueInfoProto(name=name) for name in builder.nodes[-1].output]
    graph = helper.make_graph(builder.nodes, "case", builder.inputs, outputs)
    opsets = [helper.make_opsetid("", builder.opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=11)
