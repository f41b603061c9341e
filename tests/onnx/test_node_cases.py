"""The cases that the `onnx` package generates for each standard operator, with its reference results."""

import collections
import json
import warnings

import numpy as np
import onnx
from onnx.backend.test.case import node
from runtime import Point, depends_on_data, describe

import metatrace

# The numbers in their operands decide their sizes.
FROM_DATA = {"NonZero", "Unique", "Compress", "NonMaxSuppression", "StringNormalizer", "StringSplit", "ImageDecoder"}
MOST_CONSTANT_ELEMENTS = 64


def as_array(value):
    if isinstance(value, list):
        return [as_array(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def prepared(case, has_constants):
    """Nothing is declared about results. With `has_constants`, small inputs become initializers, as in a real model."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    del model.graph.value_info[:], model.graph.input[:]
    for info in model.graph.output:
        info.ClearField("type")
    for info, value in zip(case.model.graph.input, map(as_array, case.data_sets[0][0]), strict=True):
        if has_constants and info.type.HasField("tensor_type") and value.size <= MOST_CONSTANT_ELEMENTS:
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, info.name))
        else:
            model.graph.input.append(info)
    return model


def verdict_on(case, has_constants, path):
    onnx.save(prepared(case, has_constants), path)
    try:
        dump = json.loads(metatrace.load(path).to_json())
    except metatrace.ShapeError as error:
        return f"refused: {error}"
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    pairs = zip([*graph.input, *graph.output], [*inputs, *outputs], strict=True)
    point = Point(dump, {info.name: describe(as_array(value)) for info, value in pairs})
    if broken := point.broken_guards():
        return f"refused: {broken}"
    verdicts = {point.verdict(info.name) for info in graph.output}
    if "wrong" in verdicts:
        return f"wrong: {point.faults(('right', 'unknown', 'from data'))}"
    if verdicts == {"right"} and not any(depends_on_data(dump, info.name) for info in graph.output):
        return "exact"
    takes_sequence = any("sequence_type" in str(info.type) for info in graph.input)  # No file declares its length.
    return "from data" if takes_sequence or FROM_DATA & {each.op_type for each in graph.node} else "not exact"


def test_no_result_is_wrong_and_nearly_all_are_exact(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in node.collect_testcases() if all(not each.domain for each in case.model.graph.node)]
    names = collections.defaultdict(list)
    for case in cases:
        names[verdict_on(case, True, tmp_path / "case.onnx")].append(case.name)
        if (verdict := verdict_on(case, False, tmp_path / "case.onnx")) not in ("exact", "from data", "not exact"):
            names[f"with every input unknown, {verdict}"].append(case.name)
    print({verdict: len(each) for verdict, each in names.items()}, names["not exact"])
    exact, inexact = len(names.pop("exact")), len(names.pop("not exact"))
    del names["from data"]
    assert names == {}
    assert exact > 1500 and exact >= 0.99 * (exact + inexact)
