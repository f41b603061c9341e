"""`cmake --install`, and a project outside the checkout that uses what it gives."""

import shutil
import subprocess
from pathlib import Path

import pytest
from onnx import TensorProto, helper

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/release"


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved after the installation."""
    folder = tmp_path_factory.mktemp("package")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "a prefix")


def test_the_package_points_nowhere_into_the_checkout(prefix):
    files = list(prefix.rglob("*.cmake"))
    assert files and not [path.name for path in files if str(ROOT) in path.read_text()]
    assert run(prefix / "bin/meta-trace", "--version").startswith("meta-trace ")


def test_an_outside_project_finds_the_package_and_links_every_room_and_header(prefix, tmp_path):
    project = shutil.copytree(ROOT / "examples/outside", tmp_path / "project")
    headers = [path.relative_to(prefix / "include") for path in prefix.glob("include/metatrace/*/*.h")]
    (project / "all.cpp").write_text("".join(f'#include "{path}"\n' for path in headers) + "int main() {}\n")
    rooms = " ".join(sorted({f"metatrace::{path.parent.name}" for path in headers}))
    with open(project / "CMakeLists.txt", "a") as file:
        file.write(f"add_executable(all_rooms all.cpp)\ntarget_link_libraries(all_rooms {rooms})\n")
        # Every object is linked, so a library that the package forgets is missed.
        file.write(f"set_property(TARGET all_rooms PROPERTY LINK_LIBRARY_OVERRIDE WHOLE_ARCHIVE {rooms})")
    run("cmake", "-S", project, "-B", tmp_path / "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 3]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    (tmp_path / "relu.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    assert run(tmp_path / "build/peak", tmp_path / "relu.onnx") == f"{2 * 3 * 4}*n\n"
