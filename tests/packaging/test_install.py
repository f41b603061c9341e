"""`pip install` into a new virtual environment outside the checkout.

The build tools and PyTorch are borrowed from the environment that runs the tests, so nothing is downloaded.
"""

import json
import os
import re
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
OFFLINE = ["--no-build-isolation", "--no-index", "--no-deps"]
CLEAN = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")}

LOAD = """
import metatrace, sys
print(metatrace.__file__, metatrace.load(sys.argv[1], {"tokens": ("batch", "seq")}).to_json(), sep="\\n", end="")
"""
TRACE = """
import metatrace, torch
graph = metatrace.trace(torch.nn.Linear(4, 6), (torch.zeros(2, 4),), dynamic_shapes=({0: "batch"},))
graph.save("linear.graph")
print(graph.values[graph.outputs[0]].sizes)
"""


def run(*command, cwd, succeeds=True):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=CLEAN, capture_output=True, text=True)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout if succeeds else done.stdout + done.stderr


def without(*cmake_packages):
    return [f"--config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in cmake_packages]


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder = folder
        self.packages = Path(sysconfig.get_path("platlib", "venv", {"base": folder, "platbase": folder}))
        self.borrowed = self.packages / "borrowed.pth"
        self.borrowed.write_text("\n".join(site.getsitepackages()))

    def run(self, program, *arguments):
        return run(self.folder / "bin" / program, *arguments, cwd=self.folder)

    def install(self, *arguments):
        self.run("python", "-m", "pip", "install", "--ignore-installed", *OFFLINE, *arguments)

    def check_dump_and_load(self, tiny):
        dump = json.loads(self.run("meta-trace", "dump", tiny, "--input=tokens=batch,seq", "--format=json"))
        assert dump["values"]["tokens"]["tensor"]["sizes"] == ["batch", "seq"]
        location, loaded = self.run("python", "-c", LOAD, tiny).split("\n", 1)
        assert Path(location).is_relative_to(self.packages)
        assert json.loads(loaded) == dump

    def check_trace(self):
        assert self.run("python", "-c", TRACE) == "(batch, 6)\n"
        assert "float32[batch, 6]" in self.run("meta-trace", "dump", "linear.graph")


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "new environment")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, ROOT, cwd=folder)
    (path,) = folder.glob("meta_trace-*.whl")
    return path


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_a_git_url_installs_on_a_machine_without_the_cuda_toolkit(environment, tiny):
    commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    environment.install(*without("CUDAToolkit"), f"git+{ROOT.as_uri()}@{commit}")
    environment.check_dump_and_load(tiny)
    environment.check_trace()
    (module,) = environment.packages.glob("metatrace/_core*.so")
    assert b"built without the CUDA Toolkit" in module.read_bytes()


def test_a_wheel_traces(environment, wheel):
    environment.install(wheel)
    environment.check_trace()


@pytest.mark.parametrize("modules", ["metatrace, triton._C.libtriton", "triton._C.libtriton, metatrace"])
def test_a_wheel_works_beside_tritons_llvm(environment, wheel, modules):
    pytest.importorskip("triton")
    environment.install(wheel)
    start_llvm = "triton._C.libtriton.llvm.init_targets(); triton._C.libtriton.ir.context()"
    assert environment.run("python", "-c", f"import {modules}; {start_llvm}{TRACE}") == "(batch, 6)\n"


def test_a_wheel_needs_no_other_package_and_only_the_libraries_of_any_linux(environment, wheel, tiny):
    environment.install(wheel)
    environment.borrowed.unlink()
    environment.check_dump_and_load(tiny)

    (module,) = environment.packages.glob("metatrace/_core*.so")
    for binary in module, environment.folder / "bin/meta-trace":
        found = dict(re.findall(r"(\w[\w+]*)\.so\S* => (.+)", run("ldd", binary, cwd=ROOT)))
        foreign = {name for name, path in found.items() if not path.startswith(str(environment.folder))}
        assert "libc" in foreign
        assert foreign <= {"libc", "libm", "libdl", "librt", "libpthread", "libgcc_s", "libstdc++", "libz"}

    # Triton and Numba load other versions of LLVM into the same process.
    symbols = run("nm", "--dynamic", "--demangle", module, cwd=ROOT)
    assert "PyInit__core" in symbols and "llvm::" not in symbols


def test_a_wheel_holds_every_module_is_typed_and_uses_the_stable_abi_where_python_allows(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    modules = {str(path.relative_to(ROOT / "python")) for path in (ROOT / "python/metatrace").rglob("*.py")}
    assert modules | {"metatrace/py.typed", "metatrace/_core.pyi"} <= names
    stable = sys.version_info >= (3, 12)
    assert ("-cp312-abi3-" in wheel.name, "metatrace/_core.abi3.so" in names) == (stable, stable)


def test_missing_libraries_are_named(tmp_path):
    command = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        *OFFLINE,
        *without("simdjson", "LLVM"),
        f"--config-settings=build-dir={tmp_path}",
    ]
    assert "apt-get install libsimdjson-dev llvm-dev" in run(*command, ROOT, cwd=tmp_path, succeeds=False)
