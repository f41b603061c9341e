"""Files name their arguments and leave defaults out, so every schema must be PyTorch's."""

import torch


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
    if theirs.name.endswith("_backward"):
        required = {name for name, kind, *_ in their_arguments if kind == "Tensor"}
        our_arguments = [
            (name, "Tensor" if name in required and kind == "Optional[Tensor]" else kind, *rest)
            for name, kind, *rest in our_arguments
        ]
    return (our_arguments, our_results) == (their_arguments, their_results)


def test_every_aten_schema_is_pytorchs(cli):
    listing = cli.run("ops").stdout
    lines = [line for line in listing.splitlines() if line.startswith("aten.")]
    assert lines
    wrong = []
    for line in lines:
        name, _, rest = line.partition("(")
        _, packet, overload = name.split(".")
        theirs = getattr(getattr(torch.ops.aten, packet, None), overload, None)
        if theirs is None or not agree(torch._C.parse_schema(f"aten::f({rest}"), theirs._schema):
            wrong.append(f"{line}\n  PyTorch: {theirs and theirs._schema}")
    assert not wrong, "\n".join(wrong)
