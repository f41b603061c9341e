"""A conversion's output holds nothing that was left out, and harms no other file."""

import argparse
import collections
import json
import os
import random

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file
from states import Mirrored, OwnAttributes, bytes_of, convert, facts, listing

from metatrace.checkpoint import FileSystemWriter

SECRET = 1234.5
FORMS = {
    "torch": ["torch"],
    "safetensors": ["safetensors"],
    "shards": ["safetensors", "--shard-size", "8"],
    "torch_shards": ["torch", "--shard-size", "8"],
    "dcp": ["dcp", "--ranks", "2"],
}


def files_in(path):
    return [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())


def contents(path):
    return {file: file.read_bytes() for file in files_in(path)}


def holds_secret(path):
    marks = [bytes_of(torch.tensor([SECRET], dtype=dtype)) for dtype in (torch.float32, torch.float64)]
    return any(mark in data for data in contents(path).values() for mark in marks)


@pytest.fixture
def source(tmp_path):
    save_file({"a": torch.ones(2), "b": torch.arange(2.0)}, tmp_path / "source")
    return tmp_path / "source"


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def with_grad_attribute(tensor):
    holder = torch.zeros(1)
    holder.main_grad = tensor
    return holder


HOLDERS = {
    "tensor": (lambda view: view, lambda kept: kept),
    "parameter": (torch.nn.Parameter, lambda kept: kept.data),
    "tuple": (lambda view: (1, view), lambda kept: kept[1]),
    "object": (lambda view: argparse.Namespace(w=view), lambda kept: kept.w),
    "attribute": (with_grad_attribute, lambda kept: kept.main_grad),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("flags", [["--exclude", "private"], ["--only", "public", "--dtype", "float64"]], ids=" ".join)
def test_an_excluded_tensor_leaves_no_bytes_in_a_shared_storage(cli, tmp_path, holder, flags):
    wrap, unwrap = HOLDERS[holder]
    table = torch.full((6, 4), SECRET)
    public = table[1:5, ::2].copy_(torch.arange(8.0).view(4, 2))
    torch.save({"public": wrap(public), "private": table[:, 1::2]}, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "torch", *flags)
    kept = unwrap(torch.load(tmp_path / "out", weights_only=False)["public"])
    assert kept.tolist() == public.tolist() and kept.stride() == (4, 2) and not holds_secret(tmp_path / "out")
    if holder == "attribute":
        return
    convert(cli, tmp_path / "in", tmp_path / "whole", "dcp")
    for name in "in", "whole":
        for form in "dcp", "torch_shards":
            convert(cli, tmp_path / name, tmp_path / f"{name}.{form}", *FORMS[form], *flags)
            assert not holds_secret(tmp_path / f"{name}.{form}")


def with_attribute(tensor):
    holder = collections.OrderedDict(w=torch.ones(1))
    holder.extra = tensor
    return holder


HIDING = {name: HOLDERS[name][0] for name in ("tuple", "object", "attribute")} | {
    "whole buffer": lambda view: (view._base,),
    "one element": lambda view: (view[-1, -1],),
    "transposed": lambda view: (view.T,),
    "storage": lambda view: (view.storage(),),
    "sparse": lambda view: torch.sparse_coo_tensor([[0]], view[:1, 0], check_invariants=True),
    "dict's attribute": with_attribute,
}


@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
@pytest.mark.parametrize("hide", HIDING.values(), ids=HIDING)
def test_an_excluded_tensor_that_another_item_would_carry_along_is_refused(cli, tmp_path, hide):
    private = torch.full((6, 4), SECRET)[:, 1::2]
    torch.save({"public": hide(private), "private": private, "w": torch.ones(1)}, tmp_path / "in")
    refusal = convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--exclude", "private", status=2).stderr
    assert "private is left out, but its elements would be written inside" in refusal
    assert not (tmp_path / "out").exists()
    convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--exclude", "private", "--exclude", "public")
    assert not holds_secret(tmp_path / "out")
    unnamed = convert(cli, tmp_path / "in", tmp_path / "named", "torch", "--only", "public", status=2).stderr
    assert "private is left out" in unnamed and not (tmp_path / "named").exists()


@pytest.mark.parametrize("form", ["dcp", "torch_shards"])
def test_a_tuple_carries_no_excluded_tensor_into_any_format(cli, tmp_path, form):
    private = torch.full((2,), SECRET)
    torch.save({"public": (private,), "private": private}, tmp_path / "in")
    done = convert(cli, tmp_path / "in", tmp_path / "out", *FORMS[form], "--exclude", "private", status=2)
    assert "inside public" in done.stderr


def test_a_module_that_only_names_keeps_the_weights_that_another_item_has_too(cli, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    torch.save({"model": model, "state_dict": model.state_dict()}, tmp_path / "in")
    assert "(in model)" in convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--only", "model").stderr
    kept = torch.load(tmp_path / "out", weights_only=False)
    assert list(kept) == ["model"]
    torch.testing.assert_close(kept["model"].state_dict(), model.state_dict())
    convert(cli, tmp_path / "in", tmp_path / "refused", "torch", "--exclude", "state_dict", status=2)


def test_an_optimizer_object_is_excluded_only_if_its_state_goes(cli, tmp_path):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.state[model.bias] = {"exp_avg": torch.full((2,), SECRET)}
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    torch.save({"model": model, "optimizer": optimizer, "scheduler": scheduler}, tmp_path / "in")
    for key, holder in ("optimizer", "scheduler"), ("model", "optimizer"):
        refusal = convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--exclude", key, status=2).stderr
        assert f"{key} is left out, but its elements would be written inside {holder}" in refusal
    only = convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--only", "model", "--only", "scheduler", status=2)
    assert "optimizer is left out, but its elements would be written inside scheduler" in only.stderr
    assert convert(cli, tmp_path / "in", tmp_path / "kept", "torch", "--exclude", "scheduler").stderr == ""
    convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--exclude", "scheduler", "--exclude", "optimizer")
    assert holds_secret(tmp_path / "kept") and not holds_secret(tmp_path / "out")


@pytest.mark.parametrize("form", ["torch", "dcp"])
def test_one_name_of_a_tied_weight_can_be_excluded(cli, tmp_path, form):
    weight = torch.arange(6.0).view(2, 3)
    torch.save({"embed": weight, "head": weight.detach(), "pair": (weight.T,)}, tmp_path / "in")
    assert "head (in embed)" in convert(cli, tmp_path / "in", tmp_path / "out", form, "--exclude", "head").stderr
    assert listing(cli, tmp_path / "out")["tensors"].keys() == {"embed"}


def test_an_exclusion_is_refused_just_where_views_have_an_element_in_common(cli, tmp_path):
    rng, outcomes = random.Random(0), set()
    positions = torch.arange(40)

    def view():
        return positions.as_strided([rng.randint(0, 3), 3], [rng.randint(0, 9), rng.randint(0, 4)], rng.randint(0, 9))

    for _ in range(40):
        private, public = view(), (view(), view())
        torch.save({"private": private, "public": public}, tmp_path / "in")
        is_shared = any(torch.isin(private.flatten(), kept.flatten()).any() for kept in public)
        flags = "--exclude", "private", "--overwrite"
        convert(cli, tmp_path / "in", tmp_path / "out", "torch", *flags, status=2 if is_shared else 0)
        outcomes.add(is_shared)
    assert outcomes == {True, False}


def test_random_views_keep_their_values_and_sharing_and_nothing_else(cli, tmp_path):
    rng, state = random.Random(0), {"private": {}, "public": {}}
    for number in range(60):
        length = 700_000 if number < 3 else 200
        storage = state["private"][number] = torch.arange(1, length + 1, dtype=torch.int32)
        views = state["public"][number] = []
        for _ in range(rng.randint(1, 4)):
            sizes = [rng.choice([0, 1, 2, 3, 3, 4, 4]) for _ in range(rng.randint(0, 3))]
            strides = [rng.choice([0, 1, 1, 2, 3, 4, length // 20]) for _ in sizes]
            views.append(storage.as_strided(sizes, strides, rng.randrange(length // 2)))
        if number < 3:
            views.append(storage.view(-1, 7)[number:, 2:5])
    torch.save(state, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--exclude", "private")
    out = torch.load(tmp_path / "out")["public"]
    assert facts(out) == facts(state["public"])
    for number, views in state["public"].items():
        assert len({view.untyped_storage().data_ptr() for view in out[number]}) == 1
        assert [view.stride() for view in out[number]] == [view.stride() for view in views]
        stored = torch.empty(0, dtype=torch.int32).set_(out[number][0].untyped_storage())
        assert torch.equal(stored[stored != 0], torch.cat([view.flatten() for view in views]).unique())


@pytest.mark.parametrize("form", ["torch", "dcp"])
@pytest.mark.parametrize("kind", [Mirrored, OwnAttributes])
def test_an_excluded_item_does_not_stay_as_an_attribute_of_its_dict(cli, tmp_path, form, kind):
    torch.save(kind({"public": torch.ones(2), "private": torch.full((2,), SECRET)}), tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "first", form, "--exclude", "private")
    convert(cli, tmp_path / "first", tmp_path / "out", "torch")
    out = torch.load(tmp_path / "out", weights_only=False)
    assert not holds_secret(tmp_path / "first") and vars(out).keys() == {"public"} and out.public is out["public"]


@pytest.mark.parametrize("form", FORMS)
def test_an_overwrite_keeps_the_permissions(cli, tmp_path, source, form, usual_umask):
    out = tmp_path / "out"
    convert(cli, source, out, *FORMS[form])
    assert {file.stat().st_mode & 0o777 for file in files_in(out)} == {0o644}
    for file in files_in(out):
        file.chmod(0o660 if file.suffix == ".json" or file.name == ".metadata" else 0o600)
    before = sorted(file.stat().st_mode for file in files_in(out))
    convert(cli, source, out, *FORMS[form], "--overwrite")
    assert sorted(file.stat().st_mode for file in files_in(out)) == before


@pytest.mark.parametrize("form", ["safetensors", "shards", "dcp"])
def test_a_checkpoint_in_another_form_passes_its_permissions_on(cli, tmp_path, source, form, usual_umask):
    out = tmp_path / "out"
    convert(cli, source, f"{out}/", "torch")
    (out / "pytorch_model.bin").chmod(0o600)
    convert(cli, out, out, *FORMS[form], "--overwrite")
    assert len(files_in(out)) > 1 and {file.stat().st_mode & 0o777 for file in files_in(out)} == {0o600}


def test_a_save_from_python_keeps_the_mode_and_the_group(tmp_path, usual_umask):
    group = 12345 if os.geteuid() == 0 else os.getgroups()[-1]
    dcp.save({"w": torch.ones(2)}, storage_writer=FileSystemWriter(tmp_path))
    for file in files_in(tmp_path):
        os.chown(file, -1, group)
        file.chmod(0o640)
    dcp.save({"w": torch.ones(2), "v": torch.ones(2)}, storage_writer=FileSystemWriter(tmp_path, thread_count=2))
    assert [(file.stat().st_mode & 0o777, file.stat().st_gid) for file in files_in(tmp_path)] == [(0o640, group)] * 3


@pytest.mark.parametrize("form", FORMS)
def test_an_overwrite_replaces_links_and_leaves_what_they_lead_to(cli, tmp_path, source, form):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    convert(cli, source, f"{blobs}/", *FORMS[form])
    snapshot.mkdir()
    for blob in files_in(blobs):
        blob.chmod(0o440)
        (snapshot / blob.name).symlink_to(blob)
    before = contents(blobs)
    convert(cli, snapshot, snapshot, *FORMS[form], "--overwrite", "--dtype", "float64")
    assert contents(blobs) == before and not any(file.is_symlink() for file in snapshot.iterdir())
    assert {file.stat().st_mode & 0o777 for file in files_in(snapshot)} == {0o440}
    assert "float64" in cli.run("checkpoint", "list", snapshot).stdout


def test_a_link_to_a_folder_is_not_overwritten_through(cli, tmp_path, source):
    (tmp_path / "step-1").mkdir()
    (latest := tmp_path / "latest").symlink_to("step-1")
    convert(cli, source, latest, "dcp")
    before = contents(tmp_path / "step-1")
    assert "it is a symbolic link" in convert(cli, source, latest, "dcp", "--overwrite", status=2).stderr
    assert contents(tmp_path / "step-1") == before
    convert(cli, source, f"{latest}/", "dcp", "--overwrite")


@pytest.mark.parametrize("form", ["shards", "torch_shards", "dcp"])
def test_no_file_of_the_source_is_a_destination(cli, tmp_path, source, form):
    folder = tmp_path / "folder"
    convert(cli, source, folder, *FORMS[form])
    (tmp_path / "alias").symlink_to(folder)
    (links := tmp_path / "links").mkdir()
    for file in files_in(folder):
        (links / file.name).symlink_to(file)
    before = contents(folder)
    for file in before:
        for origin, spelling in (folder, file), (folder, tmp_path / "alias" / file.name), (links, file):
            convert(cli, origin, spelling, "torch", "--overwrite", status=2)
    assert "source's own files" in convert(cli, links, folder, *FORMS[form], "--overwrite", status=2).stderr
    if form != "dcp":
        shard = min(before)
        assert "source's own files" in convert(cli, shard, folder, *FORMS[form], "--overwrite", status=2).stderr
    assert contents(folder) == before


def test_a_new_file_does_not_join_the_shards_of_its_source(cli, tmp_path, source):
    folder = tmp_path / "folder"
    convert(cli, source, folder, *FORMS["shards"])
    (folder / "model.safetensors.index.json").unlink()
    assert "another folder" in convert(cli, folder, folder / "all.safetensors", "safetensors", status=2).stderr
    convert(cli, folder, folder / "model.safetensors", "safetensors")
    assert facts(load_file(folder / "model.safetensors")) == facts(load_file(source))


def test_shards_of_any_name_go_with_their_index(cli, tmp_path):
    files = {"public": "layers-0.safetensors", "private": "layers-1.safetensors"}
    for key, name in files.items():
        save_file({key: torch.full((2,), SECRET if key == "private" else 1.0)}, tmp_path / name)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    convert(cli, tmp_path, tmp_path, *FORMS["shards"], "--exclude", "private", "--overwrite")
    assert len(files_in(tmp_path)) == 2 and not holds_secret(tmp_path)
