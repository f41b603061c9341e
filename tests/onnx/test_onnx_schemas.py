"""A rule must take every input, attribute and output that the standard gives its operator, in every version."""

import json
import re

import onnx

OLDEST_OPSET = 7
# The reader turns it into an input of the graph.
NO_NODE = {"Constant"}


def rules_of(cli):
    listing = json.loads(cli.run("ops", "--format", "json").stdout)["operators"]
    return {entry["name"]: entry["schema"] for entry in listing}


def differences(ours, theirs):
    parameters, _, results = ours.rpartition(" -> ")
    inputs, _, attributes = re.sub(r"=\[[^]]+]", "=list", parameters[1:-1]).partition("*, ")
    declared = {}
    for item in filter(None, attributes.split(", ")):
        name, _, default = item.split(" ", 1)[1].partition("=")
        declared[name] = default
    if "[]" not in inputs and len(re.findall(r"Tensor|Any", inputs)) < len(theirs.inputs):
        yield "inputs"
    if "[]" not in results and results.count(",") + 1 < len(theirs.outputs):
        yield "outputs"
    for name, attribute in theirs.attributes.items():
        default = attribute.default_value
        if name not in declared or (declared[name] == "" and not attribute.required):
            yield name
        elif default.type == onnx.AttributeProto.INT and declared[name] != str(default.i):
            yield f"the default of {name}"


def test_every_version_of_every_standard_operator_has_a_rule_that_fits(cli):
    rules, wrong = rules_of(cli), set()
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain} - NO_NODE
    assert len(names) > 190
    for name in names:
        for opset in range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1):
            if not onnx.defs.has(name, opset) or (theirs := onnx.defs.get_schema(name, opset)).deprecated:
                continue
            ours = next(filter(None, (rules.get(f"onnx.{name}.{since}") for since in range(opset, 0, -1))), None)
            found = differences(ours, theirs) if ours else ["a rule"]
            wrong |= {f"{name} {theirs.since_version}: {each}" for each in found}
    assert sorted(wrong) == []
