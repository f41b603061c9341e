"""Checkpoints whose ranks each wrote files of their own. The ranks take turns in this process."""

import contextlib
import io
import json
import math
import re
import shutil
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from states import assert_holds, convert, facts, listing
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import _clear_sharding_prop_cache
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.distributed.fake_pg import FakeStore

from metatrace import InputError
from metatrace.checkpoint import FileSystemReader, FileSystemWriter

WHOLE = torch.arange(77.0).view(11, 7)


@contextlib.contextmanager
def as_rank(rank, *shape):
    dist.init_process_group("fake", rank=rank, world_size=math.prod(shape), store=FakeStore())
    try:
        yield dist.init_device_mesh("cpu", shape, mesh_dim_names=tuple("abc"[: len(shape)]))
    finally:
        dist.destroy_process_group()
        _clear_sharding_prop_cache()  # It would give the next rank this one's mesh.


def spread(tensor, mesh, *placements):
    return distribute_tensor(tensor, mesh, placements or [Shard(0)], src_data_rank=None)


def verify(cli, path, *flags, status):
    return cli.run("checkpoint", "verify", path, *flags, status=status).stdout


def assert_complete_but_not_whole(cli, path, *flags):
    answer = verify(cli, path, *flags, status=3)
    assert answer.startswith("Every rank is there") and "whole" not in answer
    fields = json.loads(verify(cli, path, *flags, "--format=json", status=3))
    assert fields["is_whole"] is None and "do not record which save" in fields["why_unknown"]
    assert "is whole" in verify(cli, path, *flags, "--one-save", status=0)


def save_alone(folder, rank, ranks, step, writer=FileSystemWriter, **others):
    with as_rank(rank, ranks) as mesh:
        dcp.save({"w": spread(WHOLE + step, mesh)} | others, storage_writer=writer(folder), use_collectives=False)


def save_archives(folder, shape, make, name="model_rank_{}.pt"):
    for rank in range(math.prod(shape)):
        with as_rank(rank, *shape) as mesh:
            torch.save(make(mesh), folder / name.format(rank))


def converted(cli, folder, *flags):
    out = folder.with_name(folder.name + ".pt")
    convert(cli, folder, out, "torch", "--overwrite", *flags)
    return torch.load(out)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "ranks").mkdir()
    return tmp_path / "ranks"


def as_pytorch_finds_it(folder, rank):
    (place,) = dcp.FileSystemReader(folder).read_metadata(rank=rank).storage_data.values()
    return torch.load(io.BytesIO((folder / place.relative_path).read_bytes()[place.offset :][: place.length]))


def test_a_save_that_one_rank_missed_leaves_the_one_before(cli, folder):
    for rank, step in (0, 100), (1, 100), (0, 200):
        save_alone(folder, rank, 2, step)
    assert torch.equal(torch.cat([as_pytorch_finds_it(folder, rank) for rank in (0, 1)]), WHOLE + 100)
    # A fake process group has no store, so its ranks only count their saves.
    pattern = re.search(r"another save.* remove (\S+) to read", verify(cli, folder, status=1))[1]
    assert "another save" in convert(cli, folder, folder / "out.pt", "torch", "--source-ranks", 2, status=2).stderr
    for rank in 0, 1:
        with pytest.raises(InputError, match="another save"):
            FileSystemReader(folder).read_metadata(rank=rank)
    repaired = shutil.copytree(folder, folder.with_name("repaired"), ignore=shutil.ignore_patterns(pattern))
    assert torch.equal(converted(cli, repaired)["w"], WHOLE + 100)
    for each in folder, repaired:
        for rank in 0, 1:
            save_alone(each, rank, 2, 300)
        assert "is whole" in verify(cli, each, status=0) and torch.equal(converted(cli, each)["w"], WHOLE + 300)
        assert len(list(each.iterdir())) == 4


def test_ranks_from_different_saves_are_refused(cli, folder):
    later = folder.with_name("later")
    for into, step in (folder, 100), (later, 100), (later, 200):
        for rank in 0, 1:
            save_alone(into, rank, 2, step)
    for file in later.glob("__0*"):
        shutil.copy(file, folder)
    assert "__1.metadata: it is from another save than __0.metadata" in verify(cli, folder, status=1)
    for rank in 0, 1:
        with pytest.raises(InputError, match="another save"):
            FileSystemReader(folder).read_metadata(rank=rank)


def test_our_ranks_keep_pytorchs_checkpoint_until_all_have_saved(cli, folder):
    for rank in 0, 1:
        save_alone(folder, rank, 2, 100, dcp.FileSystemWriter)
    save_alone(folder, 1, 2, 200)
    assert torch.equal(as_pytorch_finds_it(folder, 1), WHOLE[6:] + 100)
    save_alone(folder, 0, 2, 200)
    assert torch.equal(converted(cli, folder)["w"], WHOLE + 200) and len(list(folder.iterdir())) == 4


def test_one_rank_that_is_tried_out_alone_reads_its_last_save(folder):
    for step in 100, 200, 300:
        save_alone(folder, 0, 2, step)
    assert torch.equal(as_pytorch_finds_it(folder, 0), WHOLE[:6] + 300)
    assert len(list(folder.iterdir())) == 2


def test_our_writer_records_how_many_ranks_saved(cli, folder):
    for rank in 0, 1:
        with as_rank(rank, 3):
            dcp.save({f"stage{rank}": WHOLE}, storage_writer=FileSystemWriter(folder), use_collectives=False)
    assert "2 of 3 ranks; rank 2 is missing" in verify(cli, folder, status=1)
    assert (
        "3 ranks saved, not 2" in convert(cli, folder, folder / "out.pt", "torch", "--source-ranks", 2, status=2).stderr
    )


def test_a_later_save_by_fewer_ranks_is_read_alone(cli, folder):
    for ranks in 3, 2:
        for rank in range(ranks):
            save_alone(folder, rank, ranks, ranks)
    assert torch.equal(converted(cli, folder)["w"], WHOLE + 2) and len(list(folder.iterdir())) == 4


def test_pytorchs_writer_records_neither_the_save_nor_the_ranks(cli, folder):
    for rank in 0, 1:
        save_alone(folder, rank, 2, 100, dcp.FileSystemWriter, epoch=1)
    assert json.loads(verify(cli, folder, "--format=json", status=3))["is_whole"] is None
    assert "--source-ranks" in convert(cli, folder, folder / "out.pt", "torch", status=2).stderr
    assert_complete_but_not_whole(cli, folder, "--source-ranks", 2)
    assert facts(converted(cli, folder, "--source-ranks", 2)) == facts({"w": WHOLE + 100, "epoch": 1})
    save_alone(folder, 0, 2, 200, dcp.FileSystemWriter, epoch=2)
    assert "epoch: ranks 0 and 1 saved it with different contents" in verify(cli, folder, "--source-ranks", 2, status=1)
    convert(cli, folder, folder / "out.pt", "torch", "--source-ranks", 2, "--only", "w", status=2)
    verify(cli, folder, "--source-ranks", 2, "--lowest-rank", "epoch", "--one-save", status=0)


def test_what_each_rank_has_its_own_of_is_not_dropped_unasked(cli, folder):
    for rank in 0, 1:
        save_alone(folder, rank, 2, 0, seed=rank, rng=torch.tensor([rank]))
    for flags, key in ([], "seed"), (["--exclude", "seed"], "rng"):
        assert f"{key}: ranks 0 and 1" in convert(cli, folder, folder / "out.pt", "torch", *flags, status=2).stderr
    out = converted(cli, folder, "--exclude", "seed", "--lowest-rank", "rng")
    assert facts(out) == facts({"w": WHOLE, "rng": torch.tensor([0])})


def save_slices(folder, rank, number=1, count=1):
    key = f"w{number}"
    name = f"shard-{rank + 1:05}-model-{number:05}-of-{count:05}.safetensors"
    notes = {"DCP_SHARDING_INFO": json.dumps({key: {"saved_offsets": [4 * rank, 0]}}), "DCP_VERSION": "1.0"}
    save_file({key: WHOLE[4 * rank : 4 * rank + 4]}, folder / name, notes)
    return folder / name


def test_slices_need_the_number_of_ranks(cli, folder):
    first, _ = save_slices(folder, 0), save_slices(folder, 1)
    out = folder.with_name("out.pt")
    for path in folder, first:
        answer = verify(cli, path, status=3)
        assert answer.startswith("Unknown, because") and "whole" not in answer
        assert "--source-ranks" in convert(cli, path, out, "torch", status=2).stderr
    assert "rank 2 is missing" in verify(cli, folder, "--source-ranks", 3, status=1)
    assert "rank 2 is missing" in convert(cli, folder, out, "torch", "--source-ranks", 3, status=2).stderr
    save_slices(folder, 2)
    assert "of 3 ranks, not 2" in convert(cli, folder, out, "torch", "--source-ranks", 2, status=2).stderr
    assert_complete_but_not_whole(cli, folder, "--source-ranks", 3)
    assert torch.equal(converted(cli, folder, "--source-ranks", 3)["w1"], WHOLE)


def test_a_rank_that_lacks_one_of_its_files(cli, folder):
    files = [save_slices(folder, rank, number, 2) for number in (1, 2) for rank in range(3)]
    verify(cli, folder, "--source-ranks", 3, "--one-save", status=0)
    while len(files) > 3:
        files.pop().unlink()
        assert "-model-00002-of-00002.safetensors: it is missing" in verify(cli, folder, "--source-ranks", 3, status=1)


@pytest.mark.parametrize(
    "shape, placements",
    [
        ((1,), [Shard(0)]),
        ((12,), [Shard(0)]),
        ((2,), [Replicate()]),
        ((2, 3), [Replicate(), Shard(1)]),
        ((2, 3), [Shard(1), Shard(0)]),
        ((3, 2), [Shard(0), Shard(0)]),
        ((3, 2), [_StridedShard(0, split_factor=2), Shard(0)]),
        ((2,), [_StridedShard(1, split_factor=3)]),
    ],
    ids=str,
)
def test_a_file_of_dtensors_from_each_rank_is_one_checkpoint(cli, folder, shape, placements):
    def state(make):
        optimizer = {"state": {0: {"exp_avg": make(-WHOLE), "step": torch.tensor(3.0)}}, "none": {}}
        return {"model": {"w": make(WHOLE), "buffer": torch.ones(2)}, "optim": optimizer, "epoch": 4}

    save_archives(folder, shape, lambda mesh: state(lambda tensor: spread(tensor, mesh, *placements)))
    assert_holds(cli, folder, state(torch.clone))
    verify(cli, folder, "--one-save", status=0)
    out = converted(cli, folder)
    assert facts(out) == facts(state(torch.clone)) and type(out["model"]["w"]) is torch.Tensor
    assert list(out["optim"]["state"]) == [0] and out["optim"]["none"] == {}


@pytest.mark.parametrize("release", ["2.6", "2.10"])
def test_dtensors_of_older_releases(cli, folder, release):
    shutil.copytree(Path(__file__).with_name("older") / release, folder, dirs_exist_ok=True)
    assert_holds(cli, folder, {"rows": WHOLE, "tiles": WHOLE})
    (folder / "3.pt").unlink()
    assert "rank 3 is missing" in verify(cli, folder, status=1)


def test_stages_of_a_pipeline_have_their_own_keys(cli, folder):
    def stage(mesh):
        return {"layers": {mesh.get_local_rank("a"): torch.nn.Parameter(spread(WHOLE, mesh["b"]))}}

    save_archives(folder, (2, 2), stage, "rank{}_step10.pt")
    out = converted(cli, folder)
    assert facts(out) == facts({"layers": {0: WHOLE, 1: WHOLE}}) and list(out["layers"]) == [0, 1]
    for rank in 2, 3:
        (folder / f"rank{rank}_step10.pt").unlink()
    assert "2 of 4 ranks" in verify(cli, folder, status=1)
    convert(cli, folder, folder / "out.safetensors", "torch", status=2)


def test_meshes_of_single_stages_do_not_show_that_the_last_stage_is_there(cli, folder):
    def stage(mesh):
        own = dist.DeviceMesh.from_group(mesh.get_group("b"), "cpu")
        return {f"layer{mesh.get_local_rank('a')}": spread(WHOLE, own)}

    save_archives(folder, (3, 2), stage)
    assert len(converted(cli, folder, "--source-ranks", 6)) == 3
    for rank, status in (5, 1), (4, 3), (3, 1), (2, 3):
        (folder / f"model_rank_{rank}.pt").unlink()
        verify(cli, folder, status=status)
        verify(cli, folder, "--source-ranks", 6, status=1)
        convert(cli, folder, folder / "out.safetensors", "safetensors", status=2)


def test_dtensors_do_not_show_that_they_are_from_one_save(cli, folder):
    save_archives(folder, (2,), lambda mesh: {"w": spread(WHOLE + mesh.get_rank(), mesh)})
    assert_complete_but_not_whole(cli, folder)


def test_rank_files_that_do_not_belong_together(cli, folder):
    save_archives(folder, (2,), lambda mesh: {"w": spread(WHOLE, mesh), "step": 1 + mesh.get_rank()})
    assert "step: ranks 0 and 1" in verify(cli, folder, status=1)
    (folder / "model_rank_2.pt").write_bytes((folder / "model_rank_1.pt").read_bytes())
    assert "rank 1 saved both" in verify(cli, folder, status=1)


def test_names_that_show_different_saves(cli, folder):
    save_archives(folder, (2,), lambda mesh: {"w": spread(WHOLE, mesh)}, "checkpoint_100_rank{}.pt")
    assert "one rank's part" in verify(cli, folder / "checkpoint_100_rank1.pt", status=1)
    (folder / "checkpoint_100_rank1.pt").rename(folder / "checkpoint_200_rank1.pt")
    assert "different saves" in verify(cli, folder, status=1)


@pytest.mark.parametrize("name, status", [("ckpt_{}_rank{}.pt", 1), ("pp{}_rank{}.pt", 0), ("node{}_{}.pt", 0)])
def test_a_small_number_in_the_names_is_a_step_or_a_place(cli, folder, name, status):
    save_archives(folder, (4,), lambda mesh: {"w": spread(WHOLE, mesh)}, "{}")
    for rank in range(4):
        (folder / str(rank)).rename(folder / name.format(1 + rank // 2, rank))
    verify(cli, folder, "--one-save", status=status)


def test_an_output_neither_joins_nor_hides_the_rank_files(cli, folder):
    save_archives(folder, (2,), lambda mesh: {"w": spread(WHOLE, mesh)})
    assert "own files" in convert(cli, folder, folder / "model_rank_2.pt", "torch", status=2).stderr
    assert "--overwrite allows that" in convert(cli, folder, folder, "torch", status=2).stderr
    convert(cli, folder, folder / "merged.pt", "torch")
    assert_holds(cli, folder, {"w": WHOLE})


def test_dtensors_inside_a_tuple_are_not_taken_from_one_rank(cli, folder):
    save_archives(folder, (2,), lambda mesh: {"pair": (spread(WHOLE, mesh), 1), "step": 3})
    refusal = convert(cli, folder, folder.with_name("out"), "torch", "--lowest-rank", "pair", status=2).stderr
    assert "pair: it has DTensors inside a tuple" in refusal
    assert converted(cli, folder, "--exclude", "pair") == {"step": 3}


@pytest.mark.parametrize("name", ["rank{}.pt", "model-0000{}-of-00002.pt", "{}.pth.tar"])
def test_rank_files_are_found_among_others(cli, folder, name):
    save_archives(folder, (2,), lambda mesh: {"w": spread(WHOLE, mesh)}, name)
    for rank in 0, 1:
        torch.save({"rng": rank}, folder / f"rng_state_{rank}.pth")
    assert_holds(cli, folder, {"w": WHOLE})


def test_files_of_whole_tensors_with_ranks_in_their_names(cli, folder):
    torch.save({"w": WHOLE}, folder / "model_world_size_4_rank_0.pt")
    assert "1 of 4 ranks" in verify(cli, folder, status=1)
    torch.save({"w": WHOLE}, folder / "model.pt")
    assert "several checkpoints" in cli.run("checkpoint", "list", folder, status=2).stderr
    for rank in 0, 1:
        save_file({f"stage{rank}": WHOLE}, folder / f"model_rank{rank}.safetensors")
    for flags, status in ([], 3), (["--source-ranks", 3], 1), (["--source-ranks", 2], 0):
        verify(cli, folder, *flags, "--one-save", status=status)


def test_a_folder_with_several_files_from_each_rank(cli, folder):
    save_archives(folder, (2,), lambda mesh: {"w": spread(WHOLE, mesh)}, "model_world_size_2_rank_{}.pt")
    save_archives(folder, (2,), lambda mesh: {"m": spread(-WHOLE, mesh)}, "optim_world_size_2_rank_{}.pt")
    assert_holds(cli, folder, {"w": WHOLE})
    assert "optim_world_size_*_rank_*.pt' names another" in cli.run("checkpoint", "list", folder).stderr
    assert_holds(cli, folder / "optim_*", {"m": -WHOLE})


def test_dtensors_that_are_no_parts_of_a_whole(cli, folder):
    save_archives(folder, (2,), lambda mesh: {"g": DTensor.from_local(WHOLE, mesh, [Partial()])})
    assert "partial values" in listing(cli, folder)["tensors"]["g"]["unreadable"]
    assert "partial values" in convert(cli, folder, folder / "out.safetensors", "torch", status=2).stderr

    def uneven(mesh):
        local = WHOLE.split([2, 9])[mesh.get_rank()].clone()
        return {"w": DTensor.from_local(local, mesh, [Shard(0)], shape=WHOLE.shape, stride=WHOLE.stride())}

    save_archives(folder, (2,), uneven)
    assert "its placements give this rank [6, 7]" in verify(cli, folder, status=1)


def test_shards_of_torch_save_without_their_index(cli, folder):
    torch.save({"a": WHOLE}, folder / "pytorch_model-00001-of-00002.bin")
    assert "00002-of-00002.bin: it is missing" in verify(cli, folder, status=1)
    torch.save({"b": WHOLE}, folder / "pytorch_model-00002-of-00002.bin")
    assert_holds(cli, folder, {"a": WHOLE, "b": WHOLE})
