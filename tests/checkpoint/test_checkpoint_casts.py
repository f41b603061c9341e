"""What `--dtype` casts, what it leaves, and what it refuses."""

import fnmatch
import math
import os

import pytest
import torch
from safetensors.torch import load_file, save_file
from states import FLOAT8, convert, facts, flat, load_dcp, training_state

NARROW = [torch.float32, torch.float16, torch.bfloat16, *FLOAT8]


def dtypes(state):
    return {key: value.dtype for key, value in flat(state).items() if torch.is_tensor(value)}


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_a_value_is_refused_exactly_where_it_stops_rounding_to_the_largest(cli, tmp_path, dtype):
    largest = torch.finfo(dtype).max
    bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32}[dtype.itemsize]
    step = largest - (torch.tensor(largest).to(dtype).view(bits) - 1).view(dtype).item()
    for number, (value, status) in enumerate([(largest + 0.49 * step, 0), (largest + 0.51 * step, 2), (1e300, 2)]):
        save_file({"w": torch.tensor([1, -value], dtype=torch.float64)}, tmp_path / "in")
        done = convert(cli, tmp_path / "in", tmp_path / str(number), "safetensors", "--dtype", dtype, status=status)
        assert status == 0 or ("w: its value -" in done.stderr and f"range of {str(dtype)[6:]}" in done.stderr)
    assert load_file(tmp_path / "0")["w"].double().tolist() == [1, -largest]


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_an_infinity_stays_one_or_is_refused(cli, tmp_path, dtype):
    state = {"mask": torch.tensor([0, -math.inf, math.nan], dtype=torch.float64)}
    has_infinity = bool(state["mask"].to(dtype).double()[1].isinf())
    save_file(state, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--dtype", dtype, status=0 if has_infinity else 2)
    if has_infinity:
        torch.testing.assert_close(torch.load(tmp_path / "out")["mask"].double(), state["mask"], equal_nan=True)


@pytest.mark.parametrize(
    "form", [["torch"], ["safetensors"], ["dcp", "--ranks", "3"], ["torch", "--shard-size", "1MB"]], ids=" ".join
)
def test_a_refused_cast_in_place_leaves_the_source(cli, tmp_path, form):
    both = torch.ones(600_000)
    both[-2] = 70_000
    torch.save({"fine": both[:10], "large": both[5::3].narrow(0, 0, 199_998), "last": both[-3:]}, tmp_path / "first")
    source = tmp_path / "source"
    convert(cli, tmp_path / "first", source, *form)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    message = convert(cli, source, source, *form, "--overwrite", "--dtype", "fp16", status=2).stderr
    assert "error: last: its value 70000 is beyond the range of float16" in message
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before

    convert(cli, source, tmp_path / "out", "torch", "--dtype", "fp16", "--no-cast", "last")
    out = torch.load(tmp_path / "out")
    assert dtypes(out) == {"fine": torch.float16, "large": torch.float16, "last": torch.float32}
    assert out["last"].tolist() == [1, 70_000, 1]


@pytest.mark.parametrize("name", ["optim", "o", "trainer.0"])
@pytest.mark.parametrize("via", ["torch", "dcp"])
def test_an_optimizers_state_keeps_its_dtype_under_any_name(cli, tmp_path, name, via):
    full = training_state()
    torch.save({"model": full["model"], name: full["optim"]}, tmp_path / "in")
    warnings = convert(cli, tmp_path / "in", tmp_path / "out", via, "--dtype", "bf16").stderr
    out = (torch.load if via == "torch" else load_dcp)(tmp_path / "out")
    assert facts(out[name]) == facts(full["optim"]) and f"kept the dtype of {name}.state.0.exp_avg" in warnings
    assert out["model"]["0.weight"].dtype == out["model"]["1.running_var"].dtype == torch.bfloat16


def test_what_is_named_is_cast(cli, tmp_path):
    torch.save(training_state(), tmp_path / "in")

    def first_state(*flags):
        convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--overwrite", "--dtype", "bf16", *flags)
        state = torch.load(tmp_path / "out")["optim"]["state"][0]
        return {key for key, dtype in dtypes(state).items() if dtype == torch.bfloat16}

    assert first_state("--only", "optim") == set()
    assert first_state("--cast", "optim") == {"exp_avg", "exp_avg_sq"}
    assert first_state("--cast", "optim", "--no-cast", "*.exp_avg_sq") == {"exp_avg"}
    assert first_state("--cast", "*.step") == {"step"}
    assert "no dtype is" in convert(cli, tmp_path / "in", tmp_path / "no", "torch", "--cast", "optim", status=2).stderr


def test_weights_are_told_from_the_rest_by_their_keys(cli, tmp_path):
    weights = ["opt.decoder.fc.weight", "time_step_embed.weight", "norm.scale", "ema.fc.bias", "state.weight"]
    others = ["optimizer.fp32_groups.0", "fc.weight.exp_avg_sq", "opt.m.0", "last_optimizer_state.v", "g_optim.a"]
    others += ["optimizerG.m", "state.0.sum", "master_params.0", "obs_rms.count"]
    scalars = {"logit_scale": 2.65, "temperature": 1.0}
    counters = {
        "global_step": 3.0,
        "ema.num_updates": 7.0,
        "best_loss": 0.123,
        "t": 301.0,
        "globalStep": [3.0],
        "kimg": [1001.0],
    }
    state = {key: torch.ones(2) for key in weights + others}
    save_file(state | {key: torch.tensor(value) for key, value in (scalars | counters).items()}, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "safetensors", "--dtype", "bf16")
    out = load_file(tmp_path / "out")
    assert {key for key in out if out[key].dtype == torch.bfloat16} == {*weights, *scalars}


QUANTIZED = {
    "blocks": ({"fc.weight": torch.float8_e4m3fn}, {"fc.weight_scale_inv": torch.float32}),
    "channels": ({"fc.weight": torch.int8}, {"fc.weight_scale": torch.float32, "fc.weight_zero_point": torch.int8}),
    "gptq": ({"fc.qweight": torch.int32}, {"fc.scales": torch.float16, "fc.qzeros": torch.int32}),
    "bitsandbytes": (
        {"fc.weight": torch.uint8},
        {"fc.weight.absmax": torch.float32, "fc.weight.quant_map": torch.float32},
    ),
    "int8": ({"fc.weight": torch.int8}, {"fc.SCB": torch.float32}),
    "experts": ({"mlp.up_blocks": torch.uint8}, {"mlp.up_scales": torch.uint8}),
    "child": ({"fc.weight": torch.float8_e4m3fn}, {"fc.weight_quantizer._scale": torch.float32}),
    "odd_names": ({"fc.weight": torch.float8_e4m3fn}, {"fc.weight_s": torch.float32, "fc.weightScale": torch.float32}),
    "quanto": (
        {"fc.weight._data._data": torch.uint8},
        {"fc.weight._scale": torch.half, "fc.weight._shift": torch.half},
    ),
    "hqq": ({"fc.W_q": torch.int32}, {"fc.scale": torch.half, "fc.zero": torch.half}),
    "in_floats": ({"fc.weight": torch.float32}, {"fc.weight.absmax": torch.float32}),
    "flat": ({"w1": torch.float8_e5m2}, {"w1_scale": torch.float32}),
    "apart": ({"model.fc.weight": torch.float8_e4m3fn}, {"scales.fc": torch.float32}),
}


@pytest.mark.parametrize("weights, scales", QUANTIZED.values(), ids=QUANTIZED)
def test_a_quantized_weight_stays_with_its_scales(cli, tmp_path, weights, scales):
    state = {key: torch.full((2, 2), 1.001).to(dtype) for key, dtype in (weights | scales).items()}
    save_file(state | {"norm.scale": torch.ones(2), "fc.bias": torch.ones(2)}, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "safetensors", "--dtype", "bf16")
    out = load_file(tmp_path / "out")
    assert out.pop("norm.scale").dtype == out.pop("fc.bias").dtype == torch.bfloat16 and facts(out) == facts(state)
    for scale in scales:
        message = convert(cli, tmp_path / "in", tmp_path / "no", "torch", "--exclude", scale, status=2).stderr
        assert f"means nothing without {scale}" in message
    convert(cli, tmp_path / "in", tmp_path / "rest", "torch", "--only", "norm")


def test_float8_is_widened_only_where_nothing_could_be_its_scale(cli, tmp_path):
    weight, scale = torch.ones(2, 2).to(torch.float8_e4m3fn), torch.tensor([0.02])
    states = [{"fc": [weight, scale]}, {"a": {"w": weight}, "scale": scale}, {"fc.weight": weight, "fc.bias": scale}]
    for number, state in enumerate(states):
        torch.save(state, tmp_path / "in")
        convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--dtype", "bf16", "--overwrite")
        assert (weight.dtype in dtypes(torch.load(tmp_path / "out")).values()) == (number < 2)


def test_a_scale_is_not_lost_by_other_routes(cli, tmp_path):
    weight = torch.ones(2, 2).to(torch.float8_e4m3fn)
    torch.save({"fc": {"weight": weight, "scale": 0.02}}, tmp_path / "in")
    for flags in ["safetensors", "--tensors-only"], ["torch", "--dtype", "bf16", "--cast", "fc"]:
        assert "fc.weight is quantized" in convert(cli, tmp_path / "in", tmp_path / "out", *flags, status=2).stderr
    weight.scale = torch.tensor([0.02])
    torch.save({"w": weight}, tmp_path / "in")
    assert "the attributes of w" in convert(cli, tmp_path / "in", tmp_path / "out", "dcp", status=2).stderr
    assert os.listdir(tmp_path) == ["in"]
    convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--dtype", "bf16")
    assert torch.load(tmp_path / "out", weights_only=False)["w"].dtype == weight.dtype


def test_a_cast_keeps_a_tensors_attributes(cli, tmp_path):
    weight = torch.ones(2)
    weight.tag = "frozen"
    torch.save({"w": weight}, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--dtype", "bf16")
    out = torch.load(tmp_path / "out", weights_only=False)["w"]
    assert (out.dtype, out.tag) == (torch.bfloat16, "frozen")


@pytest.mark.parametrize("weight, scale", [("B", "s"), ("trellis", "suh"), ("qweight", "d"), ("weight", "gain")])
def test_a_scale_under_an_odd_name_cannot_be_left_out(cli, tmp_path, weight, scale):
    state = {weight: torch.ones(4, 8, dtype=torch.int16), scale: torch.ones(4), "bias": torch.ones(4)}
    torch.save({"fc": state}, tmp_path / "in")
    done = convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--exclude", f"fc.{scale}", status=2)
    assert f"means nothing without fc.{scale}" in done.stderr
    convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--exclude", "fc.bias")


def test_what_is_no_scale_can_be_left_out_beside_integers(cli, tmp_path):
    packed = torch.ones(4, 8, dtype=torch.int8)
    replay, fc = {"obs": packed, "rewards": torch.ones(4)}, {"weight": packed.clone(), "scale": torch.ones(4)}
    torch.save({"replay": replay, "fc": fc | {"lora_A": torch.ones(8)}}, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--exclude", "*.rewards", "--exclude", "*lora*")
    assert facts(torch.load(tmp_path / "out")) == facts({"replay": {"obs": packed}, "fc": fc})


@pytest.mark.parametrize(
    "weight, scale",
    [
        ("model.fc.weight", "quant_params.fc.weight.scale"),
        ("model.fc.weight", "extra.qparams.fc.scale"),
        ("model.fc.weight", "scale.fc.weight"),
        ("model.fc.weight", "scale_dict.fc"),
        ("fc.parametrizations.weight.original", "fc.parametrizations.weight.0.scale"),
    ],
)
def test_a_scale_that_is_kept_apart_stays_with_its_weight(cli, tmp_path, weight, scale):
    torch.save({weight: torch.ones(4, 8, dtype=torch.int8), scale: torch.tensor([0.1, 0.2])}, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--only", weight, status=2)
    convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--dtype", "bfloat16")
    assert facts(torch.load(tmp_path / "out")) == facts(torch.load(tmp_path / "in"))


@pytest.mark.parametrize("integers", ["first.zero_point", "elsewhere.weight"])
def test_a_scale_without_a_known_weight_keeps_its_dtype(cli, tmp_path, integers):
    state = {"first.scale": torch.tensor([0.1]), integers: torch.ones(2, 2, dtype=torch.int8)}
    torch.save(state, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--dtype", "bfloat16")
    assert facts(torch.load(tmp_path / "out")) == facts(state)


@pytest.mark.parametrize(
    "keys, pattern",
    [
        (["mlp.w1", "mlp.w1_weight_scale", "mlp.w2", "mlp.w2_weight_scale"], "mlp.w2*"),
        (["fc.weight", "fc.lora_A"], "*.lora_*"),
        (["rng_state", "scale"], "scale"),
    ],
)
def test_what_no_kept_weight_needs_can_be_left_out(cli, tmp_path, keys, pattern):
    is_small = {key: "scale" in key or "lora" in key for key in keys}
    state = {key: torch.ones(4) if is_small[key] else torch.ones(4, 8, dtype=torch.uint8) for key in keys}
    torch.save(state, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--exclude", pattern)
    assert list(torch.load(tmp_path / "out")) == [key for key in keys if not fnmatch.fnmatch(key, pattern)]
