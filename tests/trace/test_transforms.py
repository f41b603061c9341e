"""`torch.func`, higher derivatives, operators with subgraphs, subclasses and sparse gradients."""

import pytest
import torch
import torch.nn.functional as F
from measured import allocated_peak, peak_of
from replay import Replay, check, results, rows, weights_of
from torch import func, nn
from torch._higher_order_ops import associative_scan, map, scan, while_loop
from torch.autograd import forward_ad
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils._pytree import tree_map_only

import metatrace

N = ({0: "n"},)


def per_sample_gradients(layer, x):
    loss = func.grad(lambda weights, row: func.functional_call(layer, weights, row).sum())
    return func.vmap(loss, (None, 0))(dict(layer.named_parameters()), x)


TRANSFORMS = {
    "vmap": lambda layer, x: func.vmap(layer)(x),
    "vmap twice": lambda layer, x: func.vmap(func.vmap(torch.dot, (0, None)), (None, 0))(x, x),
    "grad": lambda layer, x: func.grad(lambda y: layer(y).square().sum())(x),
    "per-sample gradients": per_sample_gradients,
    "vjp": lambda layer, x: func.vjp(layer, x)[1](x[:, :3]),
    "jvp": lambda layer, x: func.jvp(layer, (x,), (x,)),
    "jacrev": lambda layer, x: func.vmap(func.jacrev(layer))(x),
    "jacfwd": lambda layer, x: func.vmap(func.jacfwd(layer))(x),
    "hessian": lambda layer, x: func.vmap(func.hessian(lambda y: layer(y).sum()))(x),
    "vectorised Jacobian": lambda layer, x: torch.autograd.functional.jacobian(
        lambda y: layer(y).sum(0), x, vectorize=True
    ),
    "forward Jacobian": lambda layer, x: torch.autograd.functional.jacobian(
        layer, x, vectorize=True, strategy="forward-mode"
    ),
    "functionalize": lambda layer, x: func.functionalize(lambda y: y.sin().add_(1))(x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_leaves_the_batch_symbolic(name):
    layer = nn.Sequential(nn.Linear(6, 3), nn.Tanh())
    assert not check(lambda x: TRANSFORMS[name](layer, x), rows(6), module=layer, others=(4, 7)).missing_operators


MAPPED = {
    "convolution": lambda: nn.Conv2d(4, 6, 3, 2, 1, groups=2),
    "norms": lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.LayerNorm(6), nn.InstanceNorm2d(4), nn.BatchNorm2d(4).eval()),
    "pools": lambda: nn.Sequential(nn.Conv2d(4, 4, 1), nn.MaxPool2d(2, 1), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2)),
    "upsampling": lambda: nn.Sequential(nn.Conv2d(4, 4, 1), nn.Upsample(scale_factor=2, mode="bilinear")),
    "gelu": lambda: nn.Sequential(nn.Conv2d(4, 4, 1), nn.GELU("tanh")),
    "attention": lambda: nn.Sequential(nn.Flatten(1, 2), nn.TransformerEncoderLayer(6, 2, 4, 0.0, batch_first=True)),
}


@pytest.mark.parametrize("name", MAPPED)
def test_per_sample_gradients_of_a_layer_leave_sizes_symbolic(name):
    layer = MAPPED[name]().double()

    def loss(weights, x):
        scores = func.functional_call(layer, weights, x).flatten(1)
        scores = torch.cat([scores[:, :3].sort().values, scores.sin().mean(1, keepdim=True)], 1)
        return F.cross_entropy(scores, (x[:, 0, 0, 0] > 0).long())

    def program(x):
        return func.vmap(func.grad(loss, (0, 1)), (None, 0))(dict(layer.named_parameters()), x)

    check(program, lambda n: (torch.randn(n, 2, 4, n + 3, 6).double(),), ({0: "n", 3: "h"},), layer, others=(4, 3, 7))


@pytest.mark.parametrize("options", [{}, {"padding_idx": 2}, {"scale_grad_by_freq": True}])
def test_per_sample_gradients_of_an_embedding_leave_the_batch_symbolic(options):
    layer = nn.Embedding(5, 3, **options)
    check(lambda ids: per_sample_gradients(layer, ids), lambda n: (torch.randint(5, (n, 6)),), module=layer)


def test_sizes_are_fixed_where_pytorch_takes_no_symbols():
    layer = nn.Conv2d(4, 4, 1)

    def program(x):
        return func.vmap(lambda weight, row: F.conv2d(row, weight).cummax(0).values.kthvalue(1).values)(
            x[:, None, :, :1, :1], x
        )

    graph = check(program, rows(4, 3, 3), module=layer, others=(4,))
    assert results(graph.with_inputs({"x": (9, 4, 3, 3)})) == ["float32[9, 1, 3]"]


LAYERS = {
    "strided convolution": lambda: nn.Conv2d(4, 4, 3, 2, 1),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "batch norm": lambda: nn.BatchNorm2d(4),
    "batch norm in inference": lambda: nn.BatchNorm2d(4).eval(),
    "instance norm": lambda: nn.InstanceNorm2d(4, affine=True),
    "layer norm": lambda: nn.LayerNorm(5),
    "linear": lambda: nn.Linear(5, 3),
}


@pytest.mark.parametrize("way", ["double backward", "forward mode", "jvp"])
@pytest.mark.parametrize("name", LAYERS)
def test_higher_derivatives_leave_sizes_symbolic(name, way):
    layer = LAYERS[name]().double()
    if way == "jvp" and name == "batch norm":
        func.replace_all_batch_norm_modules_(layer)

    def program(x):
        if way == "jvp":
            return func.jvp(layer, (x,), (x.cos(),))
        if way == "forward mode":
            with forward_ad.dual_level():
                return forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x.cos())).sin()).tangent
        x = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad(layer(x).sin().sum(), x, create_graph=True)
        return slope, torch.autograd.grad(slope.square().sum(), [x, layer.weight])

    check(program, lambda n: (torch.randn(n, 4, n + 3, 5).double(),), ({0: "n", 2: "h"},), layer, others=(4, 3, 7))


def test_the_peak_in_forward_mode_is_a_bound():
    layer, x = nn.Linear(256, 256), torch.ones(1000, 256)

    def program(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x.clone()))).tangent

    report, real = metatrace.trace(program, (x,)).memory(), peak_of(program, x, layer)
    assert report.peak_is_upper_bound and real <= report.peak_bytes < 1.05 * real


GRADIENTS = {
    "fmax": lambda x: torch.fmax(x, x * 2),
    "fmin": lambda x: torch.fmin(x, x * 2),
    "clamp": lambda x: x.clamp(x * 0, x + 1),
    "clamp from below": lambda x: x.clamp_min(x * 2),
    "quantile": lambda x: x.quantile(0.5, 1),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_the_peak_of_a_gradient_is_eagers_or_incomplete(name):
    def program(x):
        return torch.autograd.grad(GRADIENTS[name](x).sum(), x)

    x = torch.rand(1000, 256, requires_grad=True)
    report = metatrace.trace(program, (x,)).memory()
    assert report.is_complete == (name != "quantile")
    assert not report.is_complete or report.peak_bytes == pytest.approx(allocated_peak(program, x), rel=0.01)


def test_a_recurrent_gradient_with_a_graph_is_refused_only_once_that_is_used():
    layer = nn.GRU(6, 3)

    def slopes(x):
        return torch.autograd.grad(layer(x)[0].sum(), list(layer.parameters()), create_graph=True)

    graph = metatrace.trace(slopes, x := rows(6)(4))
    found = [graph.values[name] for name in graph.outputs]
    assert [(each.sizes, each.requires_grad) for each in found] == [(y.shape, y.requires_grad) for y in slopes(*x)]
    assert not graph.memory().is_complete
    with pytest.raises(metatrace.Unsupported, match="second derivative"):
        metatrace.trace(lambda x: slopes(x)[0].sum().backward(), x)


def test_a_transform_that_is_not_followed_is_refused_with_its_line_and_reason():
    layer = nn.GRU(6, 3)
    with pytest.raises(metatrace.Unsupported, match=r"test_transforms.py:\d+: .*recurrent layer under vmap"):
        metatrace.trace(
            lambda x: torch.autograd.functional.jacobian(lambda y: layer(y)[0], x, vectorize=True), rows(6)(4)
        )
    with pytest.raises(metatrace.Unsupported, match=r"test_transforms.py:\d+: torch.func.linearize"):
        metatrace.trace(lambda x: func.linearize(torch.sin, x)[1](x), rows(6)(4))


WEIGHT = torch.ones(6, 6)
CONTROL = {
    "cond": (lambda x: torch.cond(x.sum() > 0, lambda y: y @ WEIGHT + x, torch.cos, (x,)), ["float32[n, 6]"]),
    "while_loop": (
        lambda x: while_loop(lambda i, y: y.sum() > i, lambda i, y: (i + 1, y @ WEIGHT), (torch.tensor(0), x)),
        ["int64[]", "float32[n, 6]"],
    ),
    "scan": (
        lambda x: scan(lambda c, row: (c + row, (c @ WEIGHT)[:2] * 2), x[0] * 0, x),
        ["float32[6]", "float32[n, 2]"],
    ),
    "map_impl": (lambda x: map(lambda row, y: row.sum() + y.sum(1), x, x * 2), ["float32[n, n]"]),
    "associative_scan": (lambda x: associative_scan(torch.add, x.cuda(), 0), ["float32[n, 6]"]),
}


@pytest.mark.parametrize("name", CONTROL)
def test_control_flow_is_one_node_with_subgraphs(name, tmp_path):
    program, expected = CONTROL[name]
    metatrace.trace(program, rows(6)(4), dynamic_shapes=N).save(tmp_path / "graph.json")
    graph = metatrace.load(tmp_path / "graph.json")
    assert results(graph) == expected and not graph.missing_operators
    assert f"higher_order.{name}" in [node.op for node in graph.nodes]
    assert all(guard.evaluate(n=9) for guard in graph.guards)


@pytest.mark.parametrize("name", ["cond", "scan", "map_impl"])
def test_control_flow_has_gradients_and_no_exact_peak(name):
    def program(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(sum(y.sum() for y in torch.utils._pytree.tree_leaves(CONTROL[name][0](x))), x)

    graph = metatrace.trace(program, (x := rows(6)(4)), dynamic_shapes=N)
    assert not graph.memory().is_complete
    torch.testing.assert_close(Replay(graph, x, dict.fromkeys(graph.weights, WEIGHT)).outputs, list(program(*x)))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_with_a_score_and_a_mask():
    def program(q):
        mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, q.size(2), q.size(2), device="cpu")
        return flex_attention(q, q, q, lambda score, b, h, i, j: score + (i - j) * 0.1, mask)

    graph = check(program, lambda n: (torch.randn(n, 2, 5, 16),), others=(4, 7))
    assert graph.memory().is_complete


class Scaled(torch.Tensor):
    """Eight-bit rows with a scale for each, as a library for quantisation has them."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, codes, scale):
        return torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=scale.dtype, device=codes.device)

    def __init__(self, codes, scale):
        self.codes, self.scale = codes, scale

    def __tensor_flatten__(self):
        return ["codes", "scale"], None

    @staticmethod
    def __tensor_unflatten__(inner, metadata, sizes, strides):
        return Scaled(inner["codes"], inner["scale"])

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op in (torch.ops.aten.t.default, torch.ops.aten.detach.default):
            return Scaled(op(args[0].codes), op(args[0].scale))
        return op(*tree_map_only(Scaled, lambda each: each.codes * each.scale, args), **(kwargs or {}))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_subclass_shows_its_own_operators(device):
    layer = nn.Linear(6, 3, bias=False)
    weight = layer.weight = nn.Parameter(Scaled(torch.ones(3, 6, dtype=torch.int8), torch.rand(3, 1)), False)
    graph = metatrace.trace(layer, rows(6)(4), dynamic_shapes=N, device=device)
    assert layer.weight is weight and graph.memory().weight_bytes == 3 * 6 + 3 * 4
    assert [each.target for each in graph.weights.values()] == ["weight.codes", "weight.scale"]
    assert graph.values[graph.outputs[0]].device.startswith(device)
    if device == "cpu":
        x = rows(6)(7)
        replay = Replay(graph, x, dict(zip(graph.weights, (weight.codes, weight.scale), strict=True)))
        torch.testing.assert_close(replay.outputs, [layer(*x)])


def test_a_subclass_that_the_program_makes():
    check(lambda x: Scaled(x.to(torch.int8), x.amax(1, keepdim=True)).t() @ x, rows(6))


TABLES = {
    "embedding": lambda: nn.Embedding(50, 8, sparse=True),
    "padded": lambda: nn.Embedding(50, 8, padding_idx=2, sparse=True),
    "bag": lambda: nn.EmbeddingBag(50, 8, mode="mean", sparse=True),
    "summed bag": lambda: nn.EmbeddingBag(50, 8, mode="sum", sparse=True),
}


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.SparseAdam, torch.optim.Adagrad])
@pytest.mark.parametrize("name", TABLES)
def test_a_step_with_sparse_gradients(name, kind):
    table = TABLES[name]()
    optimizer = kind(table.parameters(), lr=0.1)

    def step(ids):
        (table(ids).square().sum() + table(ids // 2).sum()).backward()
        assert table.weight.grad.is_sparse
        optimizer.step()
        optimizer.zero_grad()
        return table.weight

    graph = metatrace.trace(step, (torch.randint(50, (4, 3)),), dynamic_shapes=N)
    ids = torch.randint(6, (7, 3))
    replay = Replay(graph, [ids], weights_of(graph, table, optimizer))
    torch.testing.assert_close(replay.outputs, [step(ids)])


@pytest.mark.parametrize("name", ["embedding", "bag", "summed bag"])
def test_a_sparse_gradient_is_returned_as_its_rows_and_values(name):
    table, ids = TABLES[name](), torch.randint(50, (1000, 40))

    def program(ids):
        return torch.autograd.grad(table(ids).square().sum(), table.weight)[0]

    graph, real = metatrace.trace(program, (ids,)), program(ids)
    torch.testing.assert_close(
        Replay(graph, [ids], weights_of(graph, table)).outputs, [real._indices()[0], real._values()]
    )
    assert graph.memory().peak_bytes == pytest.approx(peak_of(program, ids, table), rel=0.02)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_ctc_loss_with_lengths_in_lists(reduction):
    def program(x):
        x = x.detach().requires_grad_()
        loss = F.ctc_loss(x.log_softmax(-1), torch.ones(2, 2).long(), [4, 3], [2, 1], 0, reduction, True)
        return loss, torch.autograd.grad(loss.sum(), x)

    check(program, rows(2, 5), others=(4, 7))
