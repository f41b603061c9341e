"""Files that earlier releases of PyTorch wrote, against real runs of the module that they were exported from."""

import json
import re
import zipfile
from pathlib import Path

import pytest
import torch
from older.make import Model
from torch.nn.attention import SDPBackend, sdpa_kernel
from truth import describe

FILES = {version: Path(__file__).parent / f"older/{version}.pt2" for version in ("2.6", "2.8", "2.9")}
pytestmark = pytest.mark.parametrize("version", FILES)


def repacked(version, path, change):
    with zipfile.ZipFile(FILES[version]) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            for new_name, data in change(name, source.read(name)):
                target.writestr(new_name, data)
    return path


@pytest.mark.parametrize("sizes", [(1, 7), (4, 12)])
def test_weights_and_outputs_are_eagers(cli, version, sizes):
    model = Model()
    # Before 2.9, grouped heads always took the kernel that is made of plain operators.
    with torch.no_grad(), sdpa_kernel([SDPBackend.MATH] + [SDPBackend.FLASH_ATTENTION] * (version == "2.9")):
        outputs = model(torch.full(sizes, 2), -torch.inf)
    dump = cli.dump(FILES[version], f"--input=tokens={sizes[0]},{sizes[1]}")
    assert ["saves guards only from 2.9 on" in warning for warning in dump["warnings"]] == [True] * (version != "2.9")
    assert not dump["missing_operators"]

    state = dict(model.named_parameters(remove_duplicate=False)) | dict(model.named_buffers())
    real = {name: state[weight["target"]] for name, weight in dump["weights"].items()}
    real |= dict(zip(dump["outputs"], outputs, strict=True))
    count = dump["values"][dump["outputs"][2]]["tensor"]["sizes"][0]
    storages = set()
    for name, tensor in real.items():
        ours, theirs = dump["values"][name]["tensor"], describe(tensor)
        numbers = [len(outputs[2]) if size == count else size for size in ours["sizes"] + ours["strides"]]
        assert (ours["dtype"], numbers[: tensor.dim()], ours["offset"]) == (
            theirs["dtype"],
            theirs["sizes"],
            theirs["offset"],
        )
        assert all(
            size == 1 or a == b
            for size, a, b in zip(tensor.shape, numbers[tensor.dim() :], tensor.stride(), strict=True)
        )
        storages.add((ours["storage"], theirs["storage"]))
    assert len(storages) == len(dict(storages)) == len({theirs for _, theirs in storages})

    memory = json.loads(cli.run("memory", FILES[version], "--format=json").stdout)
    assert memory["weight_bytes"] == 4 * (20 * 8 + 8 * 8 * 3 + 8 + 24 + 8)


def test_offsets_that_were_not_recorded_are_no_differences(cli, version):
    # Without its guards, a file cannot show that the model takes these sizes.
    done = cli.run("check", FILES[version], status=0 if version == "2.9" else 3)
    assert "agrees with every inferred value" in done.stdout


def test_a_repacked_file_reads_the_same(cli, version, tmp_path):
    def in_a_folder(name, data):
        return [(f"__MACOSX/m/._{Path(name).name}", b"\0")] * name.endswith("program.json") + [(f"m/{name}", data)]

    assert cli.dump(repacked(version, tmp_path / "m.zip", in_a_folder)) == cli.dump(FILES[version])


@pytest.mark.parametrize("part", ["state_dict|weights/", "constants"])
@pytest.mark.parametrize("left", [[], [b""]], ids=["removed", "emptied"])
def test_without_weights_nothing_is_guessed(cli, version, tmp_path, left, part):
    def strip(name, data):
        return (
            [(name, rest) for rest in left] if re.search(part, name) and not name.endswith(".json") else [(name, data)]
        )

    dump = cli.dump(repacked(version, tmp_path / "bare.pt2", strip))
    assert ("which weights are tied" in str(dump["warnings"])) == (version != "2.9")
    assert dump["nodes"] == cli.dump(FILES[version])["nodes"]
