"""Containers and the types of keys survive a conversion or refuse it, and `diff` sees them."""

import collections
import json

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from states import Mirrored, convert, facts, load_dcp, training_state

ONE = torch.ones(2)


def outline(value):
    """All that Python can tell of a value, with types."""
    if torch.is_tensor(value):
        return type(value), value.requires_grad, value.tolist(), vars(value)
    if isinstance(value, dict):
        return (
            type(value),
            [(outline(key), outline(item)) for key, item in value.items()],
            getattr(value, "_metadata", 0),
        )
    return type(value), [outline(item) for item in value] if isinstance(value, list | tuple) else value


STATES = {
    "training": training_state,
    "keys": lambda: {"k": {2: ONE, None: 1, 0.5: ONE, False: 2, (1, "a"): ONE, b"x": 3}, 7: ONE},
    "empty": lambda: {"a": {}, "b": [], "c": (), "d": [{}, {"e": {}}], "f": collections.OrderedDict(), "g": ONE},
    "nothing": lambda: {"a": {}},
    "classes": lambda: {"c": collections.Counter({30: 1}), "d": collections.defaultdict(list, {1: ONE})},
    "mirrored": lambda: Mirrored({"w": ONE, "inner": Mirrored({"n": 1})}),
    "sequences": lambda: {"t": (ONE, {3: ONE}), "l": [ONE, None, [ONE, (1, 2)], {4: 5}]},
    "parameters": lambda: {"p": torch.nn.Parameter(ONE), "g": ONE.clone().requires_grad_()},
    "list": lambda: [ONE, {1: ONE}],
    "bare": lambda: ONE,
}


@pytest.mark.parametrize("make", STATES.values(), ids=STATES)
def test_a_round_trip_through_dcp_changes_nothing(cli, tmp_path, make):
    torch.save(state := make(), tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "one", "dcp")
    convert(cli, tmp_path / "one", tmp_path / "three", "dcp", "--ranks", "3")
    convert(cli, tmp_path / "three", tmp_path / "out", "torch")
    assert outline(torch.load(tmp_path / "out", weights_only=False)) == outline(state)
    for name in "three", "out":
        cli.run("checkpoint", "diff", tmp_path / "in", tmp_path / name)


def test_pytorch_loads_the_dcp_without_importing_the_containers_classes(cli, tmp_path):
    state = training_state() | {"own": Mirrored({"w": ONE})}
    torch.save(state, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "dcp", "--ranks", "2")
    assert b"Mirrored" not in (tmp_path / "out/.metadata").read_bytes()
    assert facts(load_dcp(tmp_path / "out")) == facts(state)
    into = training_state()
    into["optim"]["state"][2]["exp_avg"].zero_()
    dcp.load(into, checkpoint_id=tmp_path / "out")
    assert torch.equal(into["optim"]["state"][2]["exp_avg"], state["optim"]["state"][2]["exp_avg"])


@pytest.mark.parametrize("protocol", [2, 4])
def test_numpy_keys_get_the_flat_names_that_pytorch_gives_them(cli, tmp_path, protocol):
    keys = np.int64(-200), np.int8(-3), np.uint8(250), np.float64(0.5), np.True_, np.str_("käse")
    torch.save(state := {"by": {key: torch.rand(2) for key in keys}}, tmp_path / "in", pickle_protocol=protocol)
    convert(cli, tmp_path / "in", tmp_path / "dcp", "dcp")
    dcp.load(into := {"by": {key: torch.zeros(2) for key in keys}}, checkpoint_id=tmp_path / "dcp")
    assert outline(into) == outline(state)
    convert(cli, tmp_path / "dcp", tmp_path / "out", "torch")
    assert outline(torch.load(tmp_path / "out", weights_only=False)) == outline(state)


def test_a_part_keeps_its_containers_through_dcp(cli, tmp_path):
    torch.save(state := training_state(), tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "dcp", "dcp", "--only", "optim", "--strip-prefix", "optim")
    convert(cli, tmp_path / "dcp", tmp_path / "out", "torch", "--exclude", "state.1")
    del state["optim"]["state"][1]
    assert outline(torch.load(tmp_path / "out")) == outline(state["optim"])


def test_an_optimizer_that_pytorch_saved_as_dcp_gets_its_numbers_back(cli, tmp_path):
    state = training_state() | {"other": {"state": {"0": 1}}}
    state["schedule"] = torch.optim.lr_scheduler.MultiStepLR(torch.optim.SGD([ONE]), [3, 5]).state_dict()
    dcp.save(state, checkpoint_id=tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "torch")
    out = torch.load(tmp_path / "out")
    assert list(out["optim"]["state"]) == [0, 1, 2, 3] and out["other"] == state["other"]
    assert out["schedule"] == state["schedule"]


@pytest.mark.parametrize("form", [["safetensors"], ["torch", "--shard-size", "1GB"]], ids=" ".join)
@pytest.mark.parametrize(
    "state, message", [({"s": {0: ONE}}, "the key 0 in s.0"), ({"s.0": ONE, "e": {}}, "e (it is an empty dict)")]
)
def test_a_flat_format_refuses_what_it_cannot_hold(cli, tmp_path, form, state, message):
    torch.save(state, tmp_path / "in")
    assert message in convert(cli, tmp_path / "in", tmp_path / "out", *form, status=2).stderr
    assert message in convert(cli, tmp_path / "in", tmp_path / "out", *form, "--tensors-only").stderr
    cli.run("checkpoint", "diff", tmp_path / "in", tmp_path / "out", status=1)


def test_what_is_left_out_does_not_refuse(cli, tmp_path):
    torch.save({"s": {0: {"w": ONE}}, "e": {}}, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "safetensors", "--exclude", "e", "--strip-prefix", "s.0")
    assert load_file(tmp_path / "out").keys() == {"w"}


@pytest.mark.parametrize(
    "first, second, found",
    [
        ({"s": {0: ONE}}, {"s": {"0": ONE}}, ("s.0", "the key 0", "a string key")),
        ({"w": ONE}, {"w": ONE, "e": {}}, ("e", "no container", "an empty dict")),
        ({"l": [ONE]}, {"l": {"0": ONE}}, ("l", "a list", "a dict")),
        ({"a": {"b": ONE}}, {"a.b": ONE}, ("a", "a dict", "no container")),
        (ONE, {"value": ONE}, ("", "a bare value", "a dict")),
    ],
)
def test_diff_sees_the_nesting(cli, tmp_path, first, second, found):
    torch.save(first, tmp_path / "a")
    torch.save(second, tmp_path / "b")
    convert(cli, tmp_path / "b", tmp_path / "dcp", "dcp")
    for other in "b", "dcp":
        answer = cli.run("checkpoint", "diff", tmp_path / "a", tmp_path / other, "--format=json", status=1).stdout
        [difference] = json.loads(answer)["key_differences"]
        assert difference == dict(zip(("key", "in_first", "in_second"), found, strict=True), field="nesting")


def test_the_notes_of_safetensors_survive_the_other_formats(cli, tmp_path):
    save_file({"w": ONE}, tmp_path / "0", {"lora_alpha": "16"})
    for step, form in enumerate(["torch", "dcp", "safetensors"]):
        convert(cli, tmp_path / str(step), tmp_path / str(step + 1), form)
    assert torch.load(tmp_path / "1").keys() == load_dcp(tmp_path / "2").keys() == {"w"}
    assert safe_open(tmp_path / "3", "pt").metadata() == {"lora_alpha": "16", "format": "pt"}


def test_a_planners_own_data_is_not_dropped_unasked(cli, tmp_path):
    class Keeping(dcp.DefaultSavePlanner):
        def create_global_plan(self, plans):
            plans, metadata = super().create_global_plan(plans)
            metadata.layout = {"w": "flat"}
            return plans, metadata

    dcp.save({"w": ONE}, checkpoint_id=tmp_path / "in", planner=Keeping())
    assert "layout (a planner's own data)" in convert(cli, tmp_path / "in", tmp_path / "out", "dcp", status=2).stderr
