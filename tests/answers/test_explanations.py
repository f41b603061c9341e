"""Where sizes and guards come from, and what compilers are told."""

import ctypes
import json
import random
import subprocess

import pytest
import torch
from torch import nn

import metatrace

BOTH = ({0: "n", 1: "m"},)


def line_of(function, offset):
    return f"test_explanations.py:{function.__code__.co_firstlineno + offset}"


def padded(x):
    longer = torch.cat([x, x[:, :1]], 1)
    return longer.relu().t().flatten() * 2


def test_a_formula_is_followed_back_to_the_inputs():
    graph = metatrace.trace(padded, (torch.ones(3, 5),), dynamic_shapes=BOTH)
    (steps,) = graph.explain(graph.outputs[0]).size_histories
    found = {str(step.formula): step.node.op if step.node else (step.value, step.dim) for step in steps}
    assert found == {"n*m + n": "aten._unsafe_view.default", "m + 1": "aten.cat.default", "n": ("x", 0), "m": ("x", 1)}
    cat = next(step for step in steps if str(step.formula) == "m + 1")
    assert cat.node.source.endswith(line_of(padded, 1))
    assert [operand.type for operand in cat.operands] == ["float32[n, m]", "float32[n, 1]"]


def constrained(x):
    y = x @ torch.ones(5, 2)
    return y.unfold(0, 3, 1), y.view(-1, 4)


def test_a_frozen_or_bounded_size_names_its_operator_and_line():
    graph = metatrace.trace(constrained, (torch.ones(6, 5),), dynamic_shapes=BOTH)
    (frozen,) = graph.explain("m").guard_histories
    assert (str(frozen.condition), frozen.effect, frozen.node.op) == ("m == 5", "freezes", "aten.matmul.default")
    assert frozen.node.source.endswith(line_of(constrained, 1)) and "frozen at 5" in str(graph.explain("m"))
    assert {guard.node.op: guard.effect for guard in graph.explain("n").guard_histories if not guard.is_layout} == {
        "aten.unfold.default": "bounds",
        "aten.view.default": "restricts",
    }
    assert [guard.node.op for guard in graph.explain("2 < n").guard_histories] == ["aten.unfold.default"]
    with pytest.raises(metatrace.InputError, match="no value, symbol or guard"):
        graph.explain("n > 100")


def test_a_refusal_names_the_node_and_the_nearest_legal_sizes(cli, tmp_path):
    graph = metatrace.trace(constrained, (torch.ones(6, 5),), dynamic_shapes=BOTH)
    assert graph.diagnose({"x": (8, 5)}) is None
    assert graph.diagnose({"x": (7, 5)}).nearest == ({"x": (6, 5)}, {"x": (8, 5)})
    graph.save(tmp_path / "graph.json")
    done = cli.run("check", tmp_path / "graph.json", "--input=x=1,9", "--format=json", status=1)
    assert "aten.matmul.default" in done.stderr and "--input x=4,5" in done.stderr
    assert json.loads(done.stdout)["nearest"] == [{"x": [4, 5]}]


def test_writes_and_aliases_of_inputs():
    norm = nn.BatchNorm1d(4)

    def program(x, y, z):
        y[0].add_(1)
        return norm(x), z.t(), y

    report = metatrace.trace(program, (torch.ones(3, 4), torch.ones(2, 2), torch.ones(2, 3))).buffers()
    assert {row.input: row.is_certain for row in report.mutated_inputs} == dict.fromkeys(
        ["y", "b_running_mean", "b_running_var", "b_num_batches_tracked"], True
    )
    assert sorted(row.input for row in report.output_aliases) == ["y", "z"]
    assert any({"z", "t"} <= set(storage.value_names) and storage.offset is None for storage in report.storages)


def test_a_functional_graph_says_which_inputs_its_outputs_replace():
    program = torch.export.export(nn.BatchNorm1d(4), (torch.ones(3, 4),)).run_decompositions()
    assert {row.input for row in metatrace.from_torch(program).buffers().mutated_inputs} == {
        "b_running_mean",
        "b_running_var",
        "b_num_batches_tracked",
    }


def test_the_plan_of_a_model_holds_its_live_storages_apart(tiny):
    assert metatrace.load(tiny).buffers().plan is None
    report = metatrace.load(tiny, {"tokens": (3, 17)}).buffers()
    placed = [storage for storage in report.storages if storage.offset is not None]
    for index, a in enumerate(placed):
        for b in placed[:index]:
            assert (
                a.last < b.first or b.last < a.first or a.offset + a.bytes <= b.offset or b.offset + b.bytes <= a.offset
            )
    assert (
        report.plan.arena_bytes == max(storage.offset + storage.bytes for storage in placed) >= report.plan.peak_bytes
    )


def compiled(source, folder):
    (folder / "guards.c").write_text(source)
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-ftrapv", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, "-o", folder / "guards.so", folder / "guards.c", "-lm"], check=True)
    library = ctypes.CDLL(str(folder / "guards.so"))

    def check(name, *inputs):
        function = getattr(library, name)
        function.restype = ctypes.c_char_p
        return function(*((ctypes.c_int64 * len(sizes))(*sizes) for sizes in inputs))

    return check


CONDITIONS = [
    "(n - 9) // 4 % 3 != 1",
    "(7 - n) // (m - 20) < 1",
    "(n - 30) % (m - 50) > -40",
    "m == 3 or 100 // (m - 3) != 5",
    "min(n, 2*m, 30) + max(n - m, 0) != 12",
    "(n if n > m else 2*m) % 5 != 0",
    "floor(f32(n * 1.3)) % 4 != 0",
    "round(m / 2) + ceil(sqrt(n)) != 9",
    "not (n / m < 0.25 and n**2 < m)",
    "n**3 * m**3 % 7 != 3",
]


def test_the_generated_c_agrees_with_the_guards(tmp_path):
    rng, sources, graphs = random.Random(0), [], []
    for number, condition in enumerate(CONDITIONS):
        graph = metatrace.trace(lambda x: x, (torch.ones(3, 5),), dynamic_shapes=BOTH)
        graph.env.require(graph.env.parse_condition(condition))
        graphs.append(graph)
        sources.append(graph.guards_as_c(f"check_{number}"))
    check = compiled("".join(sources), tmp_path)
    for number, graph in enumerate(graphs):
        outcomes = set()
        for n, m in [(rng.randint(0, 45), rng.randint(0, 60)) for _ in range(400)] + [(2**62, 2**62), (-(2**63), 1)]:
            try:
                holds = n >= 1 and m >= 1 and all(guard.evaluate(n=n, m=m) for guard in graph.guards)
            except metatrace.ShapeError:
                holds = False
            assert (check(f"check_{number}", (n, m)) is None) == holds or n == 2**62, (CONDITIONS[number], n, m)
            outcomes.add(holds)
        assert outcomes == {False, True}


def test_the_generated_c_ties_inputs_together_and_knows_the_layout_guards(tmp_path):
    def program(mask, past):
        return mask.t().contiguous(), past

    shapes = ({0: "n", 1: "2*past + 1"}, {0: "past"})
    check = compiled(
        metatrace.trace(program, (torch.ones(3, 5), torch.ones(2, 8)), dynamic_shapes=shapes).guards_as_c(), tmp_path
    )
    assert check("check_sizes", (1, 9), (4, 8)) is None
    assert check("check_sizes", (1, 8), (4, 8)) == b"dimension 1 of mask is 2*past + 1"
    assert check("check_sizes", (1, 9), (4, 7)) == b"dimension 1 of past is 8"
    assert (check("check_sizes_layouts", (1, 9), (4, 8)), check("check_sizes_layouts", (2, 9), (4, 8))) == (
        b"n != 1",
        None,
    )


@pytest.mark.parametrize("change", [torch.Tensor.t_, lambda x: x.resize_(100), lambda x: x.unsqueeze_(0)])
def test_an_input_whose_layout_changes_is_mutated(change):
    graph = metatrace.trace(lambda x, y: (change(x) + 1, y.t()), (torch.ones(3, 4), torch.ones(3, 4)))
    assert [(row.input, row.is_certain) for row in graph.buffers().mutated_inputs] == [("x", True)]
