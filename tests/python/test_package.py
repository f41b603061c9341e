"""What importing the package does, and what it declares."""

import ast
import builtins
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

import metatrace

PACKAGE = Path(metatrace.__file__).parent


def test_neither_importing_nor_loading_imports_torch_or_numpy(tiny):
    script = (
        "import sys, metatrace\n"
        "metatrace.load(sys.argv[1]).to_json(), metatrace.CompileBackend()\n"
        "print(sorted({'torch', 'numpy', 'sympy'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script, tiny], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_the_stub_declares_every_name_of_the_extension():
    assert (PACKAGE / "py.typed").exists()
    entries = ast.parse((PACKAGE / "_core.pyi").read_text()).body
    stub = {
        entry.target.id if isinstance(entry, ast.AnnAssign) else getattr(entry, "name", None): entry
        for entry in entries
    }
    for name, member in vars(metatrace._core).items():
        if name.startswith("_"):
            continue
        assert name in stub
        if getattr(metatrace, name, None) is member and isinstance(member, type):
            declared = {getattr(entry, "name", None) for entry in stub[name].body}
            assert {field for field in vars(member) if not field.startswith("_")} <= declared


@pytest.mark.parametrize(
    ("name", "builtin"),
    [("ShapeError", "RuntimeError"), ("InputError", "ValueError"), ("Unsupported", "NotImplementedError")],
)
def test_an_error_is_ours_and_the_builtin_that_fits(name, builtin):
    assert getattr(metatrace, name).__bases__ == (metatrace.Error, getattr(builtins, builtin))
    assert traceback.format_exception_only(getattr(metatrace, name)("why")) == [f"metatrace.{name}: why\n"]
