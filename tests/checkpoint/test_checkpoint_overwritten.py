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
    (folder / ".metadata").touch()
    cli.run("checkpoint", "verify", folder)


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
