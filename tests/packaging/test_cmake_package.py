"""`cmake --install`, and a project outside the checkout that uses what it gives."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from onnx import TensorProto, helper

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/release"

WITHOUT_DEPENDENCIES = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("LLVM", "simdjson", "ZLIB", "range-v3")]

EXCEPTIONS = """
#include "metatrace/frontends/model.h"
#include "metatrace/parallel/apply.h"
#include <cstdio>
using namespace metatrace;
struct Own {};
int main() {
  try { loadModel("no such file"); } catch (const InputError&) { std::puts("InputError"); }
  try { (void)(SymInt(INT64_MAX) * INT64_MAX); } catch (const Error& error) {
    std::puts(typeid(error) == typeid(ShapeError) ? "ShapeError" : "another");
  }
  try { parallel::forEachTask(4, 2, [](size_t) { throw Own(); }); } catch (Own) { std::puts("Own"); }
  const std::vector<std::function<void(int)>> failing(2, [](int) { throw Unsupported("no"); });
  try { parallel::parallelApply(failing, std::vector{0, 1}, {Device(), Device()}); }
  catch (const parallel::ReplicaFailures& all) { std::printf("%zu failures\\n", all.failures.size()); }
}
"""
PLUGIN = """
#include "metatrace/ops/rule_table.h"
#include "metatrace/tensor/modes.h"
#define EXPORTED extern "C" __attribute__((visibility("default")))
EXPORTED bool isGradEnabled() { return metatrace::currentModes().isGradEnabled; }
EXPORTED const void* builtinRules() { return &metatrace::RuleTable::builtin(); }
EXPORTED void fail() { throw metatrace::ShapeError("from the plugin"); }
"""
HOST = """
#include "metatrace/ops/rule_table.h"
#include "metatrace/tensor/modes.h"
#include <dlfcn.h>
#include <cstdio>
#include <thread>
int main(int, char** argv) {
  void* plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  const auto isGradEnabled = reinterpret_cast<bool (*)()>(dlsym(plugin, "isGradEnabled"));
  const auto builtinRules = reinterpret_cast<const void* (*)()>(dlsym(plugin, "builtinRules"));
  std::printf("same rules: %d\\n", builtinRules() == &metatrace::RuleTable::builtin());
  const metatrace::ModeScope scope({.isGradEnabled = false});
  std::printf("grad here: %d\\n", isGradEnabled());
  std::thread([&] { std::printf("grad on another thread: %d\\n", isGradEnabled()); }).join();
  try { reinterpret_cast<void (*)()>(dlsym(plugin, "fail"))(); }
  catch (const metatrace::ShapeError& error) { std::puts(error.what()); }
}
"""
COMPILER = """
#include "metatrace/analysis/memory.h"
#include "metatrace/frontends/model.h"
#include "metatrace/symbolic/printer.h"
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/raw_ostream.h>
static llvm::cl::opt<std::string> model("model");
int main(int argc, char** argv) {
  llvm::cl::ParseCommandLineOptions(argc, argv);
  const metatrace::Inference inference = metatrace::propagate(metatrace::loadModel(model.getValue()));
  llvm::StringMap<std::string> figures;
  figures["peak"] = toString(metatrace::estimateMemory(inference).peakBytes);
  llvm::outs() << figures["peak"] << "\\n";
}
"""


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd)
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


def symbols(path, *options):
    lines = run("nm", "--demangle", *options, path).splitlines()
    return {found[1] for line in lines if (found := re.match(r"[0-9a-f ]{16} \w (.+)", line))}


def build(folder, prefix, lines, *options, **sources):
    """Builds `examples/outside` with more lines and sources."""
    project = shutil.copytree(ROOT / "examples/outside", folder / "project")
    for name, text in sources.items():
        (project / f"{name}.cpp").write_text(text)
    with open(project / "CMakeLists.txt", "a") as file:
        file.write("\n".join(lines))
    run("cmake", "-S", project, "-B", folder / "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", *options)
    run("cmake", "--build", folder / "build")
    return folder / "build"


@pytest.fixture(scope="module")
def outside(prefix, tmp_path_factory):
    """Programs that are built where CMake finds none of the library's own dependencies but fmt."""
    headers = [path.relative_to(prefix / "include") for path in prefix.glob("include/metatrace/*/*.h")]
    rooms = " ".join(sorted({f"metatrace::{path.parent.name}" for path in headers}))
    sources = {path.stem: path.read_text() for path in ROOT.glob("examples/*.cpp")}
    sources["all_headers"] = "".join(f'#include "{path}"\n' for path in headers) + "int main() {}\n"
    sources |= {"exceptions": EXCEPTIONS, "host": HOST}
    lines = [f"add_executable({name} {name}.cpp)\ntarget_link_libraries({name} {rooms})" for name in sources]
    lines += [
        "find_package(metatrace REQUIRED)  # A second time, as a subproject would.",
        "add_library(plugin MODULE plugin.cpp)",
        "target_link_libraries(plugin metatrace::metatrace)",
        "set_target_properties(plugin PROPERTIES CXX_VISIBILITY_PRESET hidden)",
        "target_link_libraries(host ${CMAKE_DL_LIBS} -pthread)",
    ]
    return build(tmp_path_factory.mktemp("outside"), prefix, lines, *WITHOUT_DEPENDENCIES, plugin=PLUGIN, **sources)


@pytest.fixture
def relu(tmp_path):
    """Its peak is the input and the output, `24*n` bytes."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 3]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    (tmp_path / "relu.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    return tmp_path / "relu.onnx"


@pytest.fixture
def library(prefix):
    (path,) = {path.resolve() for pattern in ("*.so*", "*.a") for path in prefix.rglob(pattern)}
    assert path.name.startswith("libmetatrace.so")
    return path


def test_the_library_exports_only_its_own_public_names(library):
    exported = symbols(library, "--dynamic", "--defined-only")
    assert "metatrace::currentModes()" in exported and "typeinfo for metatrace::ShapeError" in exported
    mangled = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    assert [name for name in mangled if not re.match(r"_Z[A-Z]+9metatrace", name)] == []
    assert [
        name for name in exported if re.search(r"llvm::|simdjson::|protozero::|metatrace::JsonWriter::", name)
    ] == []


def test_the_library_takes_nothing_of_llvms_from_the_process(library):
    assert [name for name in symbols(library, "--dynamic", "--undefined-only") if "llvm" in name.lower()] == []
    assert "llvm" not in run("readelf", "--dynamic", library).lower()


def test_the_program_needs_no_library_of_ours(prefix):
    assert "libmetatrace" not in run("readelf", "--dynamic", prefix / "bin/meta-trace")


def test_an_outside_project_needs_no_llvm(outside, relu):
    assert run(outside / "peak", relu) == "24*n\n"
    assert not re.search(r"llvm|simdjson|libz\b", run("ninja", "-C", outside, "-t", "commands"), re.IGNORECASE)


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.cpp")))
def test_an_example_prints_the_same_on_the_shared_library(outside, name, tmp_path):
    for folder in "shared", "static":
        shutil.copytree(ROOT / "examples", tmp_path / folder / "examples")
    assert run(outside / name, cwd=tmp_path / "shared") == run(BUILD / "bin" / name, cwd=tmp_path / "static") != ""


def test_exceptions_cross_the_boundary_both_ways(outside):
    assert run(outside / "exceptions").splitlines() == ["InputError", "ShapeError", "Own", "2 failures"]


def test_a_program_and_its_plugin_share_the_librarys_state(outside):
    lines = run(outside / "host", outside / "libplugin.so").splitlines()
    assert lines == ["same rules: 1", "grad here: 0", "grad on another thread: 1", "from the plugin"]


def test_no_header_gives_a_program_state_of_its_own(outside):
    """An inline variable, or a static one in an inline function, would lie in a writable section."""
    for path in outside.rglob("*.cpp.o"):
        table = run("objdump", "--syms", "--demangle", path)
        assert re.findall(r" \.t?(?:bss|data)(?!\.rel\.ro)\S*\t[0-9a-f]+ +(?:\.hidden )?(metatrace::.*)", table) == []


def test_a_compiler_links_its_own_llvm_beside_the_library(prefix, relu, tmp_path):
    llvm = re.search(r"^LLVM_DIR:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]
    lines = [
        "enable_language(C)",
        "find_package(LLVM REQUIRED CONFIG)",
        "add_executable(compiler compiler.cpp)",
        "set_target_properties(compiler PROPERTIES ENABLE_EXPORTS ON)",
        "target_include_directories(compiler SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})",
        "target_link_libraries(compiler PRIVATE LLVMSupport metatrace::frontends metatrace::analysis)",
    ]
    compiler = build(tmp_path, prefix, lines, f"-DLLVM_DIR={llvm}", compiler=COMPILER) / "compiler"
    assert any(name.startswith("llvm::StringMapImpl::") for name in symbols(compiler, "--dynamic", "--defined-only"))
    assert run(compiler, f"--model={relu}") == "24*n\n"


def test_printing_a_graph_links_neither_checkpoints_nor_cuda():
    rooms = ["support", "symbolic", "tensor", "ops", "graph", "formats", "serialize", "frontends", "analysis", "render"]
    archives = [next(BUILD.rglob(f"libmetatrace_{room}.a")) for room in rooms]
    defined = set().union(*(symbols(path, "--defined-only") for path in archives))
    needed = set().union(*(symbols(path, "--undefined-only") for path in archives))
    assert needed & defined
    assert [name for name in needed - defined if "metatrace::" in name] == []
