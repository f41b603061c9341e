"""Files name their arguments and leave defaults out, so every schema must be PyTorch's."""

import json

import torch
import torch.ao.quantization.fx._decomposed
import torch.distributed._functional_collectives
import torchvision  # noqa: F401 - it registers its operators

NAMESPACES = ("aten", "quantized_decomposed", "_c10d_functional", "_c10d_functional_autograd", "torchvision")
# Some of the supported releases lack these operators, and these parameters.
NOT_IN_EVERY_RELEASE = {"cholesky", "qr", "chain_matmul", "linalg_polar", "linalg_matrix_sqrth", "wait_tensors"}
NEWER_PARAMETERS = {"config", "grad_logsumexp"}


def parse(text):
    """Rules read no dictionary, so they declare one as Any."""
    return torch._C.parse_schema("aten::f" + text.replace("Any config=", "Dict(str, Any)? config="))


def signature(schema):
    def marks(value):
        return value.alias_info is not None and value.alias_info.is_write

    def name(argument):
        """These two call it `grad` in PyTorch 2.13."""
        is_renamed = argument.name == "grad" and schema.name in ("aten::_cdist_backward", "aten::_pdist_backward")
        return "grad_output" if is_renamed else argument.name

    arguments = [(name(a), str(a.real_type), a.N, a.default_value, a.kwarg_only, marks(a)) for a in schema.arguments]
    return arguments, [str(result.real_type) for result in schema.returns]


def agree(ours, theirs):
    """Autograd hands a backward operator undefined tensors where its schema says Tensor. Ours says Tensor? there."""
    (our_arguments, our_results), (their_arguments, their_results) = signature(ours), signature(theirs)
    lacking = NEWER_PARAMETERS - {argument[0] for argument in their_arguments}
    our_arguments = [argument for argument in our_arguments if argument[0] not in lacking]

    def same(a, b):
        may_be_undefined = theirs.name.endswith("_backward") and (a[1], b[1]) == ("Optional[Tensor]", "Tensor")
        is_unread = a[:2] == ("reduce_op", "Any")
        return a == b or ((may_be_undefined or is_unread) and (a[0], a[2:]) == (b[0], b[2:]))

    has_all = len(our_arguments) == len(their_arguments)
    return has_all and all(map(same, our_arguments, their_arguments)) and our_results == their_results


def test_every_schema_is_pytorchs(cli):
    listing = json.loads(cli.run("ops", "--format", "json").stdout)["operators"]
    entries = [entry for entry in listing if entry["name"].partition(".")[0] in NAMESPACES]
    assert {entry["name"].partition(".")[0] for entry in entries} == set(NAMESPACES)
    wrong = []
    for entry in entries:
        namespace, packet, overload = entry["name"].split(".")
        overloads = getattr(getattr(torch.ops, namespace), packet, None)
        if overloads is None and packet in NOT_IN_EVERY_RELEASE:
            continue
        theirs = getattr(overloads, overload, None)
        if theirs is None or not agree(parse(entry["schema"]), theirs._schema):
            wrong.append(f"{entry['name']}{entry['schema']}\n  PyTorch: {theirs and theirs._schema}")
    assert not wrong, "\n".join(wrong)
