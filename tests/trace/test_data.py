"""Programs that look at their tensors' data."""

import importlib
import logging
import math
import numbers
import operator
import random
import sys

import architectures
import numpy as np
import pytest
import torch
from measured import peak_of
from replay import check, results, rows
from torch import nn

import metatrace
from metatrace._trace import libraries

N = ({0: "n"},)


def line_of(function, offset=0):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}"


@pytest.mark.parametrize("mask", [torch.ones(4), torch.tensor([1, 1, 0, 0])], ids=["ones", "padded"])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32], ids=str)
def test_a_branch_on_a_mask_follows_the_example(mask, dtype, tmp_path):
    def program(mask):
        return mask[None] if (mask == 1).all() else mask.repeat(2)

    graph = metatrace.trace(program, (mask.to(dtype),), dynamic_shapes=N)
    assert results(graph)[0].endswith("[1, n]" if mask.all() else "[2*n]")
    (guard,) = graph.data_guards
    assert guard.startswith(line_of(program, 1)) and ("mask (all ones)" in guard) == bool(mask.all())
    assert graph.assumptions == () and graph.with_inputs({"mask": (9,)}).data_guards == (guard,)
    graph.save(tmp_path / "graph.json")
    loaded = metatrace.load(tmp_path / "graph.json")
    (short,) = loaded.remove_dead_nodes().data_guards
    assert guard.endswith(short) and all(
        short in str(report) for report in (loaded, loaded.memory(), loaded.fit(10**6))
    )


def written_through_a_view(ids):
    copy = ids.clone()
    copy[1:].zero_()
    return int(copy.sum())


def under_autocast(ids):
    with torch.autocast("cpu"):
        return len(torch.where(ids > 1)[0]) + ids.max().item()


COUNTS = {
    "item": lambda ids: ids.max().item(),
    "list": lambda ids: sum(ids.tolist()),
    "nonzero": lambda ids: len(ids.nonzero()),
    "unique": lambda ids: int(ids[ids > 0].unique().sum()),
    "loop": lambda ids: sum(1 for _ in ids.nonzero()),
    "equal": lambda ids: 1 + torch.equal(ids, ids.flip(0)),
    "membership": lambda ids: 2 if 3 in ids else 5,
    "through floats": lambda ids: 2 if ids.float().mean() > 1.4 else 5,
    "numpy": lambda ids: int(np.cumsum(ids.numpy())[-1]),
    "long literal": lambda ids: int((torch.tensor(list(range(100))) > ids[0]).sum()),
    "filled": lambda ids: int(torch.empty(4).fill_(2).mul(ids).sum().long()),
    "write": written_through_a_view,
    "autocast": under_autocast,
}


@pytest.mark.parametrize("name", COUNTS)
def test_integers_come_from_the_example(name):
    def program(ids):
        return torch.ones(len(range(COUNTS[name](ids))))

    ids = torch.tensor([3, 0, 2, 2])
    graph = metatrace.trace(program, (ids,))
    assert results(graph) == [f"float32[{len(program(ids))}]"] and graph.data_guards
    assert ids.tolist() == [3, 0, 2, 2]


PROVED = {
    "maximum": lambda n: torch.arange(n).max() + 1 > 6,
    "shifted rows": lambda n: (torch.arange(n) + 2)[None].expand(3, -1).amin() == 2,
    "all": lambda n: (torch.arange(n) < 6).all(),
    "any": lambda n: (torch.arange(0, 2 * n, 2) >= 12).any(),
    "count": lambda n: torch.ones(2, n, dtype=torch.bool).sum() > 12,
    "running sum": lambda n: torch.ones(n, dtype=torch.long).cumsum(0)[-1] >= 7,
    "joined": lambda n: torch.cat([torch.zeros(2, dtype=torch.long), torch.arange(n)])[-1] > 5,
    "steps": lambda n: (torch.diff(torch.arange(n), prepend=torch.tensor([-1])) == 1).all(),
    "triangles": lambda n: (
        torch.full((n, n), -math.inf).triu(1) == nn.Transformer.generate_square_subsequent_mask(n)
    ).all(),
    "equal": lambda n: torch.equal(torch.arange(n) * 2, torch.arange(0, 2 * n, 2)),
    "never dropped": lambda n: torch.rand([]) < 0.0,
}


@pytest.mark.parametrize("name", PROVED)
def test_what_follows_from_sizes_leaves_only_a_guard_on_sizes(name):
    def program(x):
        return x[None] if PROVED[name](x.size(0)) else x

    graph = metatrace.trace(program, (torch.ones(4),), dynamic_shapes=N)
    assert list(graph.symbols) == ["n"] and graph.data_guards == graph.assumptions == ()
    for n in range(1, 12):
        assert all(guard.evaluate(n=n) for guard in graph.guards) == (bool(PROVED[name](n)) == bool(PROVED[name](4)))


STEPS = [
    lambda t: t + 3,
    lambda t: t * -2,
    lambda t: t - t.flatten()[:1].view([1] * t.dim()),
    lambda t: t[None],
    lambda t: t.transpose(0, -1),
    lambda t: t[..., -2:],
    lambda t: t.flatten(),
    lambda t: t.repeat(2, *[1] * t.dim()),
    lambda t: t[..., None] + torch.arange(3),
    lambda t: torch.cat([t, t + 1], -1),
    lambda t: t.cumsum(-1),
    lambda t: (t > 2).long(),
    lambda t: torch.where(t < 4, t, 7),
    lambda t: t.masked_fill(t == 1, 9),
    lambda t: t.amax(-1, keepdim=True),
    lambda t: t[None].sum(0),
    lambda t: (t[..., None] * t[..., None, :]).tril(),
    lambda t: t % 3,
    lambda t: t.clone().add_(2),
    lambda t: t.flip(0),
]
QUESTIONS = [
    lambda t: t.max() > 5,
    lambda t: t.min() < 0,
    lambda t: (t > 0).all(),
    lambda t: (t == 5).any(),
    lambda t: t.sum() > 20,
]


@pytest.mark.parametrize("seed", range(10))
def test_a_branch_on_sizes_alone_goes_eagers_way_wherever_the_guards_hold(seed):
    draw = random.Random(seed)
    for _ in range(25):
        steps = [*draw.choices(STEPS, k=draw.randint(1, 3)), draw.choice(QUESTIONS)]

        def program(x, steps=steps):
            value = torch.arange(x.size(0))
            for step in steps:
                value = step(value)
            return bool(value)

        graph = metatrace.trace(program, (torch.ones(4),), dynamic_shapes=N)
        guards = [guard for guard in graph.guards if "u" not in str(guard)]
        for n in range(1, 10):
            if n == 4 or all(guard.evaluate(n=n) for guard in guards):
                assert graph.returns == (program(torch.ones(n)),), (n, [line_of(step) for step in steps])


def raises_if_not_finite(x):
    if x.isnan().any() or not torch.isfinite(x).all():
        return None
    return x


def checks_a_range(x):
    assert x.min() >= 0, f"{x.min()} is negative"
    if x.sum() > 100 and x.mean() > 2:
        raise ValueError("too large")
    if not torch.allclose(x, x.abs()):
        raise ValueError("it has signs")
    if x.std() > 9:
        logging.getLogger("train").warning("it is spread out")
    torch.testing.assert_close(x, x.abs())
    return x


HEALTHY = [
    raises_if_not_finite,
    checks_a_range,
    lambda x: None if (x != x).any() or (x == math.inf).sum() else x,
    lambda x: None if x.abs().max() >= torch.finfo(x.dtype).max else x,
    lambda x: x if math.isfinite(x.sum().item()) and not math.isnan(x.sum()) else None,
    lambda x: None if x.sum().item() == float("inf") else x,
    # The first use of `torch.compile` in a process switches the default off.
    lambda x: torch.distributions.Normal(x, x.exp(), validate_args=True).rsample(),
    lambda x: x * min(1.0, 5 / x.norm().item()),
]


@pytest.mark.parametrize("program", HEALTHY)
def test_floats_are_taken_to_be_healthy(program):
    graph = metatrace.trace(program, (torch.ones(4),), dynamic_shapes=N)
    assert results(graph) == ["float32[n]"] and graph.data_guards == ()
    assert graph.assumptions and all(text.startswith(__file__) for text in graph.assumptions)


def normalised(x):
    norm = nn.BatchNorm1d(4)
    norm(x)
    return (norm.running_mean == 0).all()


def logged_and_tested(x):
    class Meter(list):
        def log(self, number):
            self.append(number)

    meter = Meter()
    meter.log(float(x.abs().sum()))
    return meter[-1] > 0


CAUSAL = torch.ones(4, 4, dtype=torch.bool).triu(1)
TRAPS = {
    "infinite mask": lambda x, mask: mask.isinf().any(),
    "equal to infinity": lambda x, mask: (mask == -math.inf).any(),
    "equal to the least": lambda x, mask: (mask.nan_to_num() == torch.finfo().min).any(),
    "infinite item": lambda x, mask: math.isinf(mask.min().item()),
    "masked scores": lambda x, mask: (x + mask).isfinite().all(),
    "filled scores": lambda x, mask: x.masked_fill(CAUSAL, -math.inf).isinf().any(),
    "infinite literal": lambda x, mask: torch.tensor([0.0, math.inf]).isinf().any(),
    "nan": lambda x, mask: torch.tensor(math.nan).isnan(),
    "running statistics": lambda x, mask: normalised(x),
    "own log": lambda x, mask: logged_and_tested(x),
    "through text": lambda x, mask: float(f"{float(x.sum()):.2f}") > 0,
    "item through text": lambda x, mask: float(f"{x.sum().item():.2f}") > 0,
    "hash": lambda x, mask: (torch.arange(x.size(0)) * 6364136223846793005).min() < 0,
    "narrow product": lambda x, mask: (torch.arange(x.size(0), dtype=torch.int32) * 10**9).min() < 0,
    "narrow cube": lambda x, mask: ((i := torch.arange(x.size(0), dtype=torch.int32) * 1000) * i * i).min() < 0,
    "wide bound": lambda x, mask: (torch.arange(x.size(0), dtype=torch.int32) < 2**32).all(),
    "narrowed": lambda x, mask: (torch.arange(x.size(0)) * 2**31).int().max() > 0,
    "unsigned": lambda x, mask: torch.zeros(3, dtype=torch.uint8).max() > -1,
    "sum of truths": lambda x, mask: torch.ones(x.size(0), dtype=torch.bool).sum(dtype=torch.bool) == 1,
    "filled truths": lambda x, mask: torch.zeros(4).bool().masked_fill(torch.arange(4) >= 0, 2).sum() == 4,
    "past every integer": lambda x, mask: torch.full((3,), math.inf).min() > 2**63 - 1,
    "no dimensions": lambda x, mask: torch.all(torch.arange(4) < 1, dim=()).sum() > 0,
}
FROM_FLOATS = (
    "infinite item",
    "masked scores",
    "filled scores",
    "running statistics",
    "own log",
    "through text",
    "item through text",
)


@pytest.mark.parametrize("name", TRAPS)
def test_no_assumption_or_proof_denies_what_the_trace_can_see(name):
    def program(x, mask):
        return x[0] if TRAPS[name](x, mask) else x

    args = torch.ones(4, 4), torch.zeros(4, 4).masked_fill(CAUSAL, -math.inf)
    if name in FROM_FLOATS:
        with pytest.raises(metatrace.Unsupported, match="branches="):
            metatrace.trace(program, args)
    else:
        (result,) = results(metatrace.trace(program, args, dynamic_shapes=({0: "n"}, None)))
        assert result.count(",") + 1 == program(*args).dim()


def test_masked_scores_are_still_taken_to_be_healthy():
    def program(x):
        scores = x.masked_fill(CAUSAL, -math.inf)
        return x[0] if scores.isnan().any() or scores.softmax(-1).isinf().any() else x

    assert results(metatrace.trace(program, (torch.ones(4, 4),))) == ["float32[4, 4]"]


def test_a_check_that_the_examples_integers_fail_raises_as_in_eager():
    def program(ids):
        if ids.max() >= 5:
            raise KeyError("no such row")

    assert metatrace.trace(program, (torch.tensor([4]),)).assumptions
    with pytest.raises(KeyError):
        metatrace.trace(program, (torch.tensor([5]),))


def test_a_loss_can_be_formatted_and_logged(capsys, caplog):
    def program(x):
        loss = x.sum()
        perplexity = math.exp(loss.item())
        print(f"{loss.item():.3f} {loss:.1f} {perplexity:.2f} {round(loss.item(), 2)} {x.argmax().item():4d}")
        print("%.3f" % loss.item(), float(loss))  # noqa: UP031
        logging.getLogger("train").warning("loss %.3f", loss.item())
        return x * loss.item()

    graph = metatrace.trace(program, (torch.ones(4),), dynamic_shapes=N)
    assert graph.guards == graph.assumptions == ()
    assert capsys.readouterr().out.splitlines()[1] == "nan nan" and "loss nan" in caplog.text


def test_a_float_that_is_shown_and_also_tested_is_refused():
    def program(x):
        loss = float(x.sum())
        print(loss)
        return x if loss < 1 else None

    with pytest.raises(metatrace.Unsupported, match=line_of(program, 1)):
        metatrace.trace(program, (torch.ones(4),))


def test_the_user_says_which_way_a_branch_on_floats_goes():
    def program(x):
        while x.norm() > 1:
            x = torch.cat([x, x]) / 4
        return x

    key = line_of(program, 1).rpartition("/")[2]
    with pytest.raises(metatrace.Unsupported, match=f'branches={{"{key}": True}}'):
        metatrace.trace(program, (torch.ones(4),))
    for given, expected in (False, "n"), ([True, True, False], "4*n"):
        graph = metatrace.trace(program, (torch.ones(4),), dynamic_shapes=N, branches={key: given})
        assert results(graph) == [f"float32[{expected}]"] and graph.assumptions[0].startswith(line_of(program, 1))
    for bad in {"program": True}, {key: "yes"}, {key: []}:
        with pytest.raises(metatrace.InputError, match="branches"):
            metatrace.trace(program, (torch.ones(4),), branches=bad)


BOUNDED = {
    "slice": lambda x, lengths: x[:, : lengths.max()],
    "assignment": lambda x, lengths: x.clone().__setitem__((0, slice(lengths[0], None)), 0) or x,
    "narrow": lambda x, lengths: x.narrow(1, 0, lengths.min()),
    "split": lambda x, lengths: x.split([lengths[0], 6 - lengths[0]], 1),
    "split by a list": lambda x, lengths: x.split(torch.stack([lengths[0], 6 - lengths[0]]).tolist(), 1),
    "tensor_split": lambda x, lengths: x.tensor_split(lengths[:1], 1),
    "factory": lambda x, lengths: torch.zeros(lengths[0], 2) + torch.arange(lengths[0])[:, None],
}


@pytest.mark.parametrize("name", BOUNDED)
def test_a_tensor_bounds_a_slice_or_a_split(name):
    graph = check(BOUNDED[name], lambda n: (torch.randn(n, 6), torch.randint(1, 6, (n,))), ({0: "n"}, {0: "n"}))
    assert graph.data_guards == ()


def test_a_size_passes_for_an_integer():
    def program(x):
        n = x.size(0)
        seen.extend([isinstance(n, int), isinstance(n * 2 + 1, numbers.Integral), np.isscalar(x.t().shape[1])])
        seen.extend([isinstance(n / 2, float), not isinstance(n, float), isinstance(n, torch.SymInt)])

    seen = []
    assert metatrace.trace(program, rows(2)(4), dynamic_shapes=N).guards == ()
    assert seen == [True] * 6


@pytest.mark.parametrize("is_padded", [False, True])
def test_a_mask_costs_what_it_costs_in_eager(is_padded):
    model = architectures.llama().module

    def inputs(length):
        mask = torch.ones(2, length, dtype=torch.long)
        mask[0, :2] = not is_padded
        return architectures.tokens(2, length), mask

    def step(batch):
        model(*batch, labels=batch[0], use_cache=False).loss.backward()

    graph = metatrace.trace(step, (inputs(9),), dynamic_shapes=({1: "seq"},))
    assert graph.memory().peak_bytes.evaluate(seq=900) == pytest.approx(peak_of(step, inputs(900), model), rel=0.02)


@pytest.mark.parametrize(
    "options", [{}, {"do_sample": True, "top_k": 5, "top_p": 0.9}, {"cache_implementation": "static"}], ids=str
)
def test_generate(options):
    model = architectures.llama().module.eval()

    def program(ids):
        return model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=3, **options)

    graph = metatrace.trace(program, (architectures.tokens(2, 7),), dynamic_shapes=({0: "batch", 1: "seq"},))
    assert results(graph) == ["int64[batch, seq + 3]"]
    assert any("no sequence ends" in text for text in graph.assumptions)


def test_generate_from_a_random_prompt():
    with metatrace.fake() as mode:
        model = architectures.llama().module.cuda().eval()
        ids = torch.randint(50, (2, metatrace.size("seq", 7)), device="cuda")
        assert str(list(model.generate(ids, max_new_tokens=3).shape)) == "[2, seq + 3]"
        assert model.generate(ids, max_new_tokens=2, num_beams=2).size(0) == 2
    assert mode.graph.memory().is_complete and "draw of random integers" in mode.graph.data_guards[0]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_gradient_scaler_takes_its_step(device):
    model = nn.Linear(6, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step(x):
        scaler = torch.amp.GradScaler(device)
        with torch.autocast(device, torch.float16):
            loss = model(x).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    graph = metatrace.trace(step, rows(6)(4), dynamic_shapes=N, device=device)
    assert any(node.phase == "optimizer" for node in graph.nodes)
    assert graph.guards == () and "finite" in graph.assumptions[0]


@pytest.mark.parametrize("foreach", [False, True])
def test_adafactor_needs_no_assumption(foreach):
    model = nn.Linear(6, 3)
    optimizer = torch.optim.Adafactor(model.parameters(), foreach=foreach)
    graph = metatrace.trace(lambda x: (model(x).sum().backward(), optimizer.step()), rows(6)(4), dynamic_shapes=N)
    assert graph.assumptions == () and any(node.phase == "optimizer" for node in graph.nodes)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="some patches are for functions of PyTorch 2.16")
@pytest.mark.parametrize(("module", "path"), [entry[:2] for entry in libraries._HANDLERS])
def test_each_patch_of_a_library_still_applies(module, path):
    importlib.import_module(module)
    with metatrace.fake():
        inside = operator.attrgetter(path)(sys.modules[module])
    assert inside.__module__ == "metatrace._trace.patches"
