"""The GPU and the release of PyTorch that a graph follows."""

import json

import pytest
import torch

import metatrace

RUNNING = ".".join(torch.__version__.split(".")[:2])
attend = torch.nn.functional.scaled_dot_product_attention


def masked(requires_grad=False, **target):
    """An H100 takes cuDNN's kernel, whose result is laid out as the query is, and an A100 the efficient one."""
    x = torch.empty(2, 4, 9, 16, dtype=torch.bfloat16, requires_grad=requires_grad)
    mask = torch.empty(9, 9, dtype=torch.bool)
    shapes = ({0: "batch"}, {})
    return metatrace.trace(
        lambda x, mask: attend(x, x, x, mask), (x, mask), dynamic_shapes=shapes, device="cuda", **target
    )


def strides(graph):
    return tuple(graph.values[graph.outputs[0]].strides)


LIKE_QUERY, LENGTH_MAJOR = (576, 144, 16, 1), (576, 16, 64, 1)


def test_the_default_is_an_h100_and_the_release_of_the_file_or_the_running_one(tiny):
    assert metatrace.load(tiny).target == metatrace.Target("h100", "2.13")
    assert masked().target == metatrace.Target("h100", RUNNING)
    assert metatrace.from_torch(torch.export.export(torch.nn.ReLU(), (torch.ones(2),))).target.torch == RUNNING


@pytest.mark.parametrize(
    ("name", "capability"),
    {"A100": (8, 0), "h100": (9, 0), "H200": (9, 0), "b200": (10, 0), "L40S": (8, 9), "RTX 4090": (8, 9)}.items(),
)
def test_a_gpu_is_named_in_any_letter_case(name, capability):
    assert metatrace.Target(name).compute_capability == capability


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        ({"gpu": "h101"}, metatrace.InputError, "not one of a10, a100"),
        ({"torch": "2"}, metatrace.InputError, "no version of PyTorch"),
        ({"torch": "2.13x"}, metatrace.InputError, "no version of PyTorch"),
        ({"torch": "2.1"}, metatrace.InputError, "older than 2.6"),
        ({"torch": 2.10}, TypeError, "must be strings"),
    ],
)
def test_a_bad_target_is_refused(tiny, target, error, message):
    with pytest.raises(error, match=message):
        metatrace.load(tiny, **target)


def test_a_target_is_followed_at_other_sizes_and_after_saving(tmp_path, cli):
    graph = masked(gpu="a100")
    graph.save(path := tmp_path / "graph.json")
    fixed = {"x": (3, 4, 9, 16)}
    assert strides(graph.with_inputs(fixed)) == strides(metatrace.load(path, fixed)) == LENGTH_MAJOR
    assert strides(graph.with_target(gpu="h200").with_inputs(fixed)) == LIKE_QUERY
    assert strides(metatrace.load(path, fixed, gpu="h200")) == LIKE_QUERY
    assert str(list(LENGTH_MAJOR)) in cli.run("dump", path).stdout
    assert str(list(LENGTH_MAJOR)) not in cli.run("dump", path, "--gpu", "H100").stdout


def test_a_trace_with_a_kernel_of_its_own_target_is_refused_for_another(tmp_path, cli):
    masked(requires_grad=True, torch="2.16").save(path := tmp_path / "graph.json")
    assert strides(metatrace.load(path, gpu="h200")) == LIKE_QUERY
    assert "picked for h100" in cli.run("memory", path, "--gpu", "a100", status=2).stderr
    with pytest.raises(metatrace.InputError, match=r"picked for PyTorch 2\.16"):
        metatrace.load(path, torch="2.13")


def test_a_trace_warns_of_another_release():
    assert "steps" in masked(torch="2.16").with_target(torch="2.13").warnings[0]


def test_a_build_dependent_kernel_is_unknown():
    with pytest.raises(metatrace.Unsupported, match="depends on its build"):
        masked(requires_grad=True, torch="2.10")


def test_a_graph_without_a_recorded_release_accepts_what_any_does(tmp_path):
    metatrace.trace(lambda x: torch.dropout(x, 0.5, True), (torch.ones(3, dtype=torch.cfloat),), torch="2.16").save(
        path := tmp_path / "graph.json"
    )
    saved = json.loads(path.read_text())
    del saved["target"]
    path.write_text(json.dumps(saved | {"version": 4}))
    assert metatrace.load(path).target == metatrace.Target("a100", "2.13")
    with pytest.raises(metatrace.ShapeError):
        metatrace.load(path, torch="2.13")


def image(x):
    return torch.ops.aten.upsample_bilinear2d(x.to(torch.uint8).as_strided((1, 3, 2, 2), (3, 1, 6, 3)), [4, 4], False)


# The first release with the later behaviour, and what eager gave before and since. None is a refusal.
@pytest.mark.parametrize(
    ("program", "since", "earlier", "later"),
    [
        pytest.param(
            lambda x: x.bfloat16() * 1j,
            14,
            ("complex64", 4, 3, 1),
            ("bcomplex32", 4, 3, 1),
            marks=pytest.mark.xfail(
                not hasattr(torch, "bcomplex32"), raises=metatrace.InputError, strict=True, reason="no such dtype"
            ),
        ),
        (lambda x: torch.arange(0, 4.5, dtype=torch.int64), 14, ("int64", 4, 1), ("int64", 5, 1)),
        (lambda x: torch.native_group_norm(x.t(), None, None, 3, 4, 1, 2, 1e-5)[0], 14, None, ("float32", 3, 4, 1)),
        (lambda x: torch.group_norm(x.new_empty(2, 4, 0), 2), 14, ("float32", 2, 4, 1, 1), None),
        (lambda x: torch.fft.fft(x[:0]), 15, None, ("complex64", 0, 3, 1)),
        (lambda x: torch.dropout(x.cfloat(), 0.5, True), 15, None, ("complex64", 4, 3, 1)),
        (lambda x: torch.ops.aten.hardtanh(x.byte(), -1, 1), 15, None, ("uint8", 4, 3, 1)),
        (
            lambda x: torch.grid_sampler(x.view(1, 1, 2, 2, 3), x.view(1, 1, 2, 2, 3), 2, 0, False),
            15,
            None,
            ("float32", 1, 4, 4, 4, 2, 1),
        ),
        (image, 16, ("uint8", 1, 48, 16, 4, 1), ("uint8", 1, 48, 1, 12, 3)),
    ],
)
def test_results_follow_the_release(program, since, earlier, later):
    """A result is its dtype, its first size and its strides."""

    def result(minor):
        try:
            graph = metatrace.trace(program, (torch.ones(4, 3),), torch=f"2.{minor}")
        except metatrace.ShapeError:
            return None
        tensor = graph.values[graph.outputs[0]]
        return tensor.dtype, tensor.sizes[0], *tensor.strides

    assert (result(since - 1), result(since)) == (earlier, later)
