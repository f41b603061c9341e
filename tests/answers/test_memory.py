"""Peaks against real runs."""

import json

import measured
import pytest
import steps
import torch
from formulas import at, exported
from torch import nn

import metatrace

ROWS = ({0: "n"},)


@pytest.mark.parametrize(
    ("make", "mode"),
    [pytest.param(*case, marks=measured.on_avx2 if case[0] is steps.resnet else ()) for case in steps.CASES],
)
def test_the_traced_peak_is_that_of_a_real_run_at_other_sizes(make, mode):
    step = make(mode)
    step.run(step.make(2, 70))  # The optimizer makes its state.
    graph = metatrace.trace(step.run, (step.make(2, 70),), dynamic_shapes=step.dynamic_shapes)
    formula = graph.memory().peak_bytes
    for batch, length in [(3, 65), (2, 200), (12, 128)]:
        real = measured.peak_of(step.run, step.make(batch, length), step.model, step.optimizer)
        assert at(formula, batch=batch, length=length) == pytest.approx(real, rel=0.01)
        assert graph.with_inputs({"x": step.make(batch, length).shape}).memory().peak_bytes == pytest.approx(
            real, rel=0.01
        )


def test_the_kinds_of_a_training_step_survive_saving(tmp_path):
    model = nn.Sequential(nn.Linear(100, 300, bias=False), nn.Linear(300, 100, bias=False))
    optimizer = torch.optim.Adam(model.parameters(), foreach=True)

    def step(x):
        model(x).sum().backward()
        optimizer.step()

    metatrace.trace(step, (torch.ones(2, 100),)).save(tmp_path / "step.json")
    report = metatrace.load(tmp_path / "step.json").memory()
    weights = 2 * 100 * 300 * 4
    # Two moments, the square roots of the second, and two counters.
    expected = {"weights": weights, "inputs": 800, "gradients": weights, "optimizer_state": 3 * weights + 8}
    assert (report.weight_bytes, report.by_kind) == (weights, expected)


def test_an_optimizer_that_is_given_a_closure_owns_its_state():
    model = nn.Linear(100, 300, bias=False)
    optimizer = torch.optim.Adam(model.parameters(), foreach=True)
    graph = metatrace.trace(lambda x: optimizer.step(lambda: model(x).sum().backward()), (torch.ones(2, 100),))
    # Two moments, the square root of the second, and a counter.
    assert graph.memory().by_kind["optimizer_state"] == 3 * model.weight.nbytes + 4


def test_an_out_tensor_is_written_and_not_read():
    def program(x, output, buffer):
        torch.ops.aten.log_sigmoid_forward.output(x, output=output, buffer=buffer)

    report = metatrace.trace(program, tuple(torch.ones(1000) for _ in range(3))).memory()
    assert (report.bytes_read, report.bytes_written) == (4000, 8000)


def test_the_largest_tensors_name_their_module_and_line():
    model = nn.Sequential(nn.Linear(4, 1000), nn.ReLU(inplace=True), nn.Linear(1000, 2))
    report = metatrace.trace(lambda x: model(x).detach(), (torch.ones(500, 4),)).memory(top=1)
    (tensor,), share = report.largest, report.by_module["2"]
    assert (tensor.bytes, tensor.kind, tensor.module) == (500 * 1000 * 4, "activations", "0")
    assert "test_memory.py:" in tensor.source
    assert (share.bytes, share.flops) == ((2 * 1000 + 2 + 500 * 2) * 4, 2 * 500 * 1000 * 2)


def test_rounding_and_devices():
    graph = metatrace.trace(lambda x: (x + 1, torch.ones(3)), (torch.ones(3, 5),), dynamic_shapes=ROWS, device="cuda")
    assert at(graph.memory().peak_bytes, n=26) == 2 * 520
    assert at(graph.memory(cuda_rounding=True, device="cuda").peak_bytes, n=26) == 2 * 1024
    with pytest.raises(metatrace.InputError, match="no tensor of this graph is on cuda:1"):
        graph.memory(device="cuda:1")


def test_the_values_of_subgraphs_can_count_without_temporaries():
    graph = exported(
        lambda x: torch.cond(x.sum() > 0, lambda t: t.repeat(1, 10).sum(1), lambda t: t.sum(1), (x,)), 3, 2
    )
    assert at(graph.memory(values_only=True).peak_bytes, n=100) == 800 + 1 + 400
    inside = graph.memory(values_only=True, subgraphs=True)
    assert (at(inside.peak_bytes, n=100), inside.peak_is_upper_bound) == (800 + 1 + 8000 + 400, True)
    assert "what lives only inside subgraphs" not in inside.not_counted


def test_a_size_that_depends_on_data_gives_a_labelled_bound():
    def program(x):
        return x[x[:, 0] > 0] @ torch.ones(4, 50)

    report = metatrace.trace(program, (torch.ones(3, 4),), dynamic_shapes=ROWS).memory()
    assert report.peak_is_upper_bound and report.flops_is_upper_bound and "upper bound" in str(report)
    assert at(report.peak_bytes, n=30) == measured.allocated_peak(program, torch.ones(30, 4))


def test_a_size_with_no_bound_stays_in_the_formula_and_cannot_be_fitted():
    graph = metatrace.trace(lambda x: torch.zeros(x.sum().item()), (torch.ones(3, dtype=torch.long),))
    assert "u0" in str(graph.memory().peak_bytes)
    with pytest.raises(metatrace.Unsupported, match=r"grows with u0.*has no bound"):
        bool(graph.fit("1GiB"))


def test_the_command_gives_the_same_as_python(cli, tiny):
    graph = metatrace.load(tiny, {"tokens": ("batch", "seq")})
    assert cli.run("memory", tiny, "--input=tokens=batch,seq").stdout == f"{graph.memory()}\n"
    answer = json.loads(cli.run("fit", tiny, "--input=tokens=batch,32", "--budget=1MiB", "--format=json").stdout)
    (point,) = graph.with_inputs({"tokens": ("batch", 32)}).fit("1MiB").points
    assert answer["points"] == [vars(point) | {"failing_sizes": []}]
    peaks = [at(graph.memory().peak_bytes, batch=point.sizes["batch"] + more, seq=32) for more in (0, 1)]
    assert peaks[0] == point.peak_bytes <= 2**20 < peaks[1]


def test_a_fit_far_outside_the_layout_guards():
    graph = metatrace.trace(
        lambda x: x[:, :128].contiguous() * 2, (torch.ones(4, 9),), dynamic_shapes=({0: "b", 1: "s"},)
    )
    # The input, its copied part and the product.
    (point,) = graph.with_inputs({"x": (4, "s")}).fit("1MiB").points
    assert point.sizes == {"s": (2**20 - 2 * 4 * 128 * 4) // 16}
    rows = {point.sizes["b"]: point.sizes["s"] for point in graph.fit(2.0**20).points}
    assert rows[4] == point.sizes["s"] and max(rows) == 2**20 // 8


@pytest.mark.parametrize(
    "function",
    [lambda z: z.conj() * z, lambda z: z.conj().imag.exp(), lambda z: z.conj().clone(), lambda z: z.mH @ z],
)
def test_an_exported_program_counts_the_copies_of_conjugated_operands(function):
    def program(x):
        return function(torch.view_as_complex(x))

    report = exported(program, 5, 300, 2).memory()
    assert at(report.peak_bytes, n=40) == measured.allocated_peak(program, torch.ones(40, 300, 2))


@pytest.mark.parametrize("is_periodic", [True, False])
@pytest.mark.parametrize("length", [0, 1, 2, 128])
def test_a_window_has_eagers_storage(length, is_periodic):
    with metatrace.fake() as mode:
        torch.hann_window(length, is_periodic)
    assert mode.graph.memory().peak_bytes == torch.hann_window(length, is_periodic).untyped_storage().nbytes()
