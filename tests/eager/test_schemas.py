"""Files name their arguments and leave defaults out, so every schema must be PyTorch's."""

import subprocess

import torch


def signature(schema):
    def marks(value):
        return value.alias_info is not None and value.alias_info.is_write

    arguments = [(a.name, str(a.real_type), a.N, a.default_value, a.kwarg_only, marks(a)) for a in schema.arguments]
    return arguments, [str(result.real_type) for result in schema.returns]


def test_every_aten_schema_is_pytorchs(bin_dir):
    listing = subprocess.run([bin_dir / "list_schemas"], capture_output=True, text=True, check=True).stdout
    lines = [line for line in listing.splitlines() if line.startswith("aten.")]
    assert lines
    wrong = []
    for line in lines:
        name, _, rest = line.partition("(")
        _, packet, overload = name.split(".")
        theirs = getattr(getattr(torch.ops.aten, packet, None), overload, None)
        if theirs is None or signature(theirs._schema) != signature(torch._C.parse_schema(f"aten::f({rest}")):
            wrong.append(f"{line}\n  PyTorch: {theirs and theirs._schema}")
    assert not wrong, "\n".join(wrong)
