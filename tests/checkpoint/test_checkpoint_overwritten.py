"""Folders in which PyTorch's writer was interrupted while it overwrote an earlier save."""

import shutil
import time

import pytest
import torch
import torch.distributed.checkpoint as dcp
from states import convert

from metatrace import _core
from metatrace.checkpoint import FileSystemReader

pytestmark = pytest.mark.filterwarnings("ignore")


def state(step):
    return {"a": torch.full((2,), step), "b": torch.full((2,), step)}


def tick():
    time.sleep(0.03)  # File times advance with the kernel's clock.


class Writer(dcp.FileSystemWriter):
    def __init__(self, folder, is_interrupted):
        super().__init__(folder, single_file_per_rank=False)
        self.is_interrupted = is_interrupted

    def write_data(self, plan, planner):
        plan.items[:] = plan.items[: 1 if self.is_interrupted else None]
        return super().write_data(plan, planner)

    def finish(self, metadata, results):
        tick()
        if not self.is_interrupted:
            super().finish(metadata, results)
            tick()


@pytest.fixture
def folder(tmp_path):
    dcp.save(state(1), storage_writer=Writer(tmp_path / "saved", False))
    if not _core.birth_time(bytes(tmp_path)):
        pytest.skip("the file system does not record when a file was made")
    return tmp_path / "saved"


def test_a_mixture_of_old_and_new_data_files_is_not_whole(cli, folder, tmp_path):
    dcp.save(state(2), storage_writer=Writer(folder, True))
    dcp.load(mixture := state(0), checkpoint_id=folder)
    assert (mixture["a"][0], mixture["b"][0]) == (2, 1)

    assert "__0_0.distcp was overwritten" in cli.run("checkpoint", "verify", folder, status=3).stdout
    assert "was overwritten" in convert(cli, folder, tmp_path / "out", "torch", status=2).stderr
    with pytest.raises(dcp.CheckpointException, match="was overwritten"):
        dcp.load(state(0), storage_reader=FileSystemReader(folder))


def test_an_overwritten_file_that_holds_no_tensor_is_not_converted(cli, folder, tmp_path):
    for step in 1, 2:
        writer = Writer(tmp_path / "steps", is_interrupted=step == 2)
        dcp.save({"step": step, "w": torch.ones(2)}, storage_writer=writer)
    assert "was overwritten" in convert(cli, tmp_path / "steps", tmp_path / "out", "torch", status=2).stderr


def test_a_file_that_was_restored_in_place_is_read_on_the_users_word(cli, folder, tmp_path):
    (folder / "__0_0.distcp").write_bytes((folder / "__0_0.distcp").read_bytes())
    assert "--one-save" in cli.run("checkpoint", "verify", folder, status=3).stdout
    cli.run("checkpoint", "verify", folder, "--one-save")
    convert(cli, folder, tmp_path / "out", "torch", "--one-save")
    dcp.load(loaded := state(0), storage_reader=FileSystemReader(folder, one_save=True))
    torch.testing.assert_close([loaded, torch.load(tmp_path / "out")], [state(1)] * 2)


def test_a_parallel_copy_in_which_one_file_takes_longest_is_whole(cli, folder, tmp_path):
    dcp.save(state(1) | {"c": torch.ones(2)}, storage_writer=Writer(folder, False))
    (copy := tmp_path / "copy").mkdir()
    (copy / "__0_0.distcp").touch()
    for name in "__0_1.distcp", ".metadata", "__0_2.distcp", "__0_0.distcp":
        tick()
        shutil.copyfile(folder / name, copy / name)
    assert "is whole" in cli.run("checkpoint", "verify", copy).stdout


def test_a_finished_overwrite_is_whole(cli, folder):
    dcp.save(state(2), storage_writer=Writer(folder, False))
    assert "is whole" in cli.run("checkpoint", "verify", folder).stdout


def test_copies_in_any_order_are_whole(cli, folder, tmp_path):
    names = ["__0_0.distcp", ".metadata", "__0_1.distcp"]
    copies = [(folder, "plain", shutil.copyfile, names), (folder, "plain", shutil.copyfile, names)]
    copies.append((tmp_path / "plain", "with times", shutil.copy2, names[::-1]))
    for source, target, copy, order in copies:
        (tmp_path / target).mkdir(exist_ok=True)
        for name in order:
            copy(source / name, tmp_path / target / name)
            tick()
        assert "is whole" in cli.run("checkpoint", "verify", tmp_path / target).stdout
