"""The user's code, however the program reaches it, takes eager's path and keeps no traced tensor."""

import functools
import importlib
import sys

import pytest
import torch

import metatrace
from metatrace._trace import state

HELPERS = """
import torch

table, tables = None, {}

def widen(x):
    global table
    if table is None:
        table = torch.ones(3)
    if "ones" not in tables:
        tables["ones"] = torch.ones(3)
    return (table + tables["ones"]).repeat(x.size(0) if type(x.size(0)) is int else 1)

class Widen:
    def __call__(self, x):
        return widen(x)

def by_name(x):
    return globals()["wid" + "en"](x)

FUNCTIONS, CLASSES, OBJECTS = {"widen": widen}, [Widen], (Widen(),)
"""
PROGRAMS = """
import torch
import reached.inner.helpers
from reached.inner.helpers import CLASSES, FUNCTIONS, OBJECTS, by_name

class Registered(torch.nn.Module):
    def forward(self, x):
        return FUNCTIONS["widen"](x)

def function(x):
    return FUNCTIONS["widen"](x)

def kind(x):
    return CLASSES[0]()(x)

def instance(x):
    return OBJECTS[0](x)

def submodule(x):
    return reached.inner.helpers.widen(x)

def looked_up(x):
    return getattr(reached.inner.helpers, "wid" + "en")(x)

def imported(x):
    from reached.inner.helpers import widen
    return widen(x)

def relative(x):
    from .inner import helpers
    return helpers.widen(x)

def in_block(fake, size):
    with fake():
        from reached.inner.helpers import widen
        return widen(torch.ones(size("n", 7)))
"""


class Holder(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.functions = [function]

    def forward(self, x):
        return self.functions[0](x)


@pytest.fixture
def package(tmp_path, monkeypatch):
    (inner := tmp_path / "reached" / "inner").mkdir(parents=True)
    (inner / "helpers.py").write_text(HELPERS)
    (inner.parent / "programs.py").write_text(PROGRAMS)
    monkeypatch.syspath_prepend(tmp_path)
    yield inner
    for name in [name for name in sys.modules if name.partition(".")[0] == "reached"]:
        del sys.modules[name]


def check(program):
    graph = metatrace.trace(program, (torch.ones(7),), dynamic_shapes=({0: "n"},))
    assert not graph.guards and str(graph.values[graph.outputs[0]].sizes[0]) == "3*n"
    assert program(torch.ones(7)).equal(torch.full((21,), 2.0))


@pytest.mark.parametrize(
    "name", ["function", "kind", "instance", "submodule", "looked_up", "by_name", "imported", "relative"]
)
def test_a_function_that_the_program_finds(package, name):
    check(getattr(importlib.import_module("reached.programs"), name))


def test_a_registry_that_a_module_reads(package):
    check(importlib.import_module("reached.programs").Registered())


@pytest.mark.parametrize(
    "held", [lambda own: own.widen, lambda own: functools.partial(own.widen), lambda own: own.Widen().__call__]
)
def test_a_function_that_a_module_holds(package, held):
    check(Holder(held(importlib.import_module("reached.inner.helpers"))))


def test_a_python_module_that_a_module_holds(package):
    class Using(Holder):
        def forward(self, x):
            return self.functions[0].widen(x)

    check(Using(importlib.import_module("reached.inner.helpers")))


def test_a_hook_collects_results():
    module, shapes = torch.nn.Identity(), {}
    module.register_forward_hook(lambda _module, _args, output: shapes.setdefault("out", []).append(output.shape))
    metatrace.trace(module, (torch.ones(7),), dynamic_shapes=({0: "n"},))
    assert [str(size) for (size,) in shapes["out"]] == ["n"]


def test_a_registry_that_loads_on_demand_loads_nothing():
    class Lazy(dict):
        def __iter__(self):
            pytest.fail("it would load every entry")

        items = values = keys = __len__ = __iter__

    lazy = Lazy(table=torch.ones(3))
    metatrace.trace(lambda x: lazy.update(table=lazy["table"] * x), (torch.ones(3),))
    assert lazy["table"].tolist() == [1, 1, 1]


def test_a_hook(package):
    module, widen = torch.nn.Identity(), importlib.import_module("reached.inner.helpers").widen
    module.register_forward_hook(lambda _module, _args, output: widen(output))
    check(module)


def test_an_import_in_a_block(package):
    programs = importlib.import_module("reached.programs")
    assert programs.in_block(metatrace.fake, metatrace.size).shape == (21,)
    assert programs.function(torch.ones(7)).equal(torch.full((21,), 2.0))


def test_a_block_keeps_its_results_in_another_module(package):
    (package / "results.py").write_text("last, every = None, []")
    results = importlib.import_module("reached.inner.results")
    with metatrace.fake():
        results.last = torch.ones(3)
        results.every.append(torch.ones(4))
    assert (results.last.shape, results.every[0].shape) == ((3,), (4,))


@pytest.mark.parametrize(
    ("start", "kept"), [("length, table = 0, None", "ones"), ("length = 0\ntable: tuple = ()", "ones, ones")]
)
def test_a_global_of_an_installed_library(package, monkeypatch, start, kept):
    (package / "installed.py").write_text(
        f"import torch\n{start}\n"
        "def first(n):\n    global length, table\n    if n > length:\n"
        f"        ones = torch.ones(n)\n        length, table = n, ({kept})\n"
        "    return table[0]\n"
    )
    monkeypatch.setattr(state, "_LIBRARIES", (*state._LIBRARIES, str(package)))
    first = importlib.import_module("reached.inner.installed").first
    metatrace.trace(lambda x: x * first(3), (torch.ones(3),))
    assert (first(3) == 1).all()


def importing(x):
    return importlib.import_module("reached.inner.helpers").widen(x)


def test_a_module_that_is_imported_by_its_name(package):
    importlib.import_module("reached.inner.helpers")
    check(importing)


@pytest.mark.parametrize("more", ["", "table = torch.ones(3)"])
def test_a_module_that_the_program_is_the_first_to_import(package, more):
    (package / "helpers.py").write_text(HELPERS + more)
    importlib.import_module("reached.inner")
    check(importing)


def test_a_new_module_with_no_tensor_stays_imported(package):
    (package / "plain.py").write_text("WIDTH = 3")
    metatrace.trace(lambda x: x.repeat(importlib.import_module("reached.inner.plain").WIDTH), (torch.ones(7),))
    assert "reached.inner.plain" in sys.modules
