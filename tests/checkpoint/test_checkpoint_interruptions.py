"""F5 and F6: strace ends or fails a save at each of its system calls in turn."""

import itertools
import os
import re
import shutil
import signal
import subprocess
import sys

import lone_rank
import pytest
import torch
import torch.distributed.checkpoint as dcp
from states import facts, listing

FORMS = {
    "dcp": ["dcp", "--ranks", "2"],
    "file": ["torch"],
    "shards": ["safetensors", "--shard-size", "100kB"],
}
CHANGING = ["openat", "write", "fsync", "close", "linkat", "rename", "unlink", "mkdir"]


class Save:
    """A conversion onto an older checkpoint, or onto nothing."""

    def __init__(self, cli, folder, form, replaces):
        self.cli, self.folder, self.flags, self.out = cli, folder, FORMS[form], folder / "work/out"
        self.states = {name: {"a": torch.randn(20_000), "b": torch.randn(20_000)} for name in ("old", "new")}
        for name, state in self.states.items():
            torch.save(state, folder / name)
        (folder / "before").mkdir()
        if replaces:
            cli.run("checkpoint", "convert", folder / "old", folder / "before/out", "--to", *self.flags)

    def run(self, *options):
        shutil.rmtree(self.out.parent, ignore_errors=True)
        shutil.copytree(self.folder / "before", self.out.parent)
        call = ["strace", "-y", "-o", self.folder / "log", *options, self.cli.path, "checkpoint", "convert"]
        call += [self.folder / "new", self.out, "--overwrite", "--to", *self.flags]
        return subprocess.run(call, capture_output=True, text=True)

    def each_step(self, calls, fault):
        """Runs once for each such call that names a file of the destination."""
        assert self.run().returncode == 0
        lines = (self.folder / "log").read_text().splitlines()
        for call in calls:
            for count, line in enumerate((line for line in lines if line.startswith(f"{call}(")), 1):
                if str(self.out.parent) in line.partition(', "')[0] + (line if call != "write" else ""):
                    yield self.run("-e", f"inject={call}:{fault}:when={count}")

    def outcome(self):
        if not self.out.exists():
            return "nothing"
        found = listing(self.cli, self.out, "--sha256")["tensors"]
        digests = {key: (tensor["dtype"], tensor["sizes"], tensor["sha256"]) for key, tensor in found.items()}
        return next(name for name, state in self.states.items() if facts(state) == digests)

    def files(self, folder):
        return sorted(path.relative_to(folder) for path in folder.rglob("*"))

    def is_as_before(self):
        return self.files(self.out.parent) == self.files(self.folder / "before")


@pytest.fixture(autouse=True)
def no_leak_check(monkeypatch):
    """LeakSanitizer cannot run under strace."""
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")


@pytest.fixture(params=itertools.product(FORMS, [True, False]), ids=lambda each: f"{each[0]}-{each[1]}")
def save(request, cli, tmp_path):
    return Save(cli, tmp_path, *request.param), "old" if request.param[1] else "nothing"


def test_a_kill_at_any_step_leaves_the_old_checkpoint_or_the_new(save):
    save, before = save
    outcomes = []
    for done in save.each_step(CHANGING, "signal=KILL"):
        assert done.returncode == -9
        outcomes.append(save.outcome())
    assert set(outcomes) == {before, "new"}


def test_a_full_disk_at_any_step_leaves_the_old_checkpoint_or_the_new(save):
    save, before = save
    refused = 0
    for done in save.each_step(["openat", "write", "fsync", "linkat", "rename", "mkdir"], "error=ENOSPC"):
        if save.outcome() == before:
            assert done.returncode == 2 and "No space left on device" in done.stderr and save.is_as_before()
            refused += 1
        else:
            assert save.outcome() == "new"
    assert refused >= 4


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_and_the_like_leave_no_file_behind(save, stop):
    save, before = save
    done = next(save.each_step(["write"], f"signal={stop.name}"))
    assert done.returncode == -stop and save.outcome() == before and save.is_as_before()


@pytest.mark.parametrize("form", ["dcp", "shards"])
def test_the_folders_above_a_new_checkpoint_appear_only_with_it(cli, tmp_path, form):
    save = Save(cli, tmp_path, form, False)
    call = [cli.path, "checkpoint", "convert", "../new", "runs/first/out", "--to", *save.flags]
    full = ["strace", "-o", tmp_path / "log", "-e", "inject=fsync:error=ENOSPC"]
    done = subprocess.run(full + call, cwd=tmp_path / "before", capture_output=True, text=True)
    assert "No space left on device" in done.stderr and os.listdir(tmp_path / "before") == []
    subprocess.run(call, cwd=tmp_path / "before", check=True)
    save.out = tmp_path / "before/runs/first/out"
    assert os.listdir(tmp_path / "before") == ["runs"] and save.outcome() == "new"


def test_a_new_folder_is_named_as_the_user_spelled_it_when_it_cannot_be_written(cli, tmp_path):
    Save(cli, tmp_path, "dcp", False)
    call = ["sh", "-c", 'trap "" XFSZ; ulimit -f 1; exec "$0" checkpoint convert new a/b --to dcp', cli.path]
    done = subprocess.run(call, cwd=tmp_path, capture_output=True, text=True)
    assert "error: a/b/" in done.stderr and ".meta-trace" not in done.stderr
    too_long = cli.run("checkpoint", "convert", "new", "a/" + "b" * 300, "--to", "dcp", cwd=tmp_path, status=2)
    assert "File name too long" in too_long.stderr and not (tmp_path / "a").exists()


@pytest.mark.parametrize("spelling", ["a/b/.", "a/b//", "./a/./b/", "gone/../a/b/", "a/b/gone/..", "../before/a/b/"])
@pytest.mark.parametrize("form", ["dcp", "file"])
def test_a_new_folder_may_be_spelled_with_dots(cli, tmp_path, spelling, form):
    save = Save(cli, tmp_path, form, False)
    save.out = tmp_path / "before/a/b"
    for state, flags in ("old", []), ("new", ["--overwrite"]):
        cli.run(
            "checkpoint", "convert", tmp_path / state, spelling, "--to", *save.flags, *flags, cwd=tmp_path / "before"
        )
        assert save.outcome() == state and os.listdir(tmp_path / "before") == ["a"]


def test_data_is_durable_before_the_commit_and_the_commit_before_anything_is_removed(cli, tmp_path):
    save = Save(cli, tmp_path, "dcp", True)
    save.run("-z", "-e", "trace=fsync,rename,unlink")
    steps = re.findall(r'^(\w+)\(.*/([^/]+?)/?[">]\)', (tmp_path / "log").read_text(), re.MULTILINE)
    assert [re.sub("[0-9a-f]{16}", "*", " ".join(step)) for step in steps] == [
        *["fsync __0_0.*.distcp", "fsync out", "fsync __1_0.*.distcp", "fsync out"],
        *["fsync .metadata.*.tmp", "rename .metadata", "fsync out"],
        *["unlink __0_0.distcp", "unlink __1_0.distcp"],
    ]


def test_a_killed_save_leaves_pytorch_its_checkpoint_and_the_next_save_cleans_up(cli, tmp_path):
    save = Save(cli, tmp_path, "dcp", True)
    assert save.run("-e", "inject=rename:signal=KILL").returncode == -9
    loaded = {key: torch.empty(20_000) for key in "ab"}
    dcp.load(loaded, checkpoint_id=save.out)
    assert facts(loaded) == facts(save.states["old"])
    cli.run("checkpoint", "convert", tmp_path / "new", save.out, "--to", "dcp", "--overwrite")
    assert len(os.listdir(save.out)) == 2 and save.outcome() == "new"


def test_a_kill_of_the_last_rank_to_save_on_its_own_leaves_the_old_checkpoint_or_the_new(cli, tmp_path):
    before, out = tmp_path / "before", tmp_path / "out"
    for rank, step in (0, "old"), (1, "old"), (2, "old"), (0, "new"), (2, "new"):
        lone_rank.save(before, rank, step)
    outcomes = []
    for call in "rename", "fsync", "unlink":
        for count in itertools.count(1):
            shutil.rmtree(out, ignore_errors=True)
            shutil.copytree(before, out)
            strace = ["strace", "-o", os.devnull, "-e", f"inject={call}:signal=KILL:when={count}"]
            status = subprocess.run([*strace, sys.executable, "-B", lone_rank.__file__, out, "1", "new"]).returncode
            (outcome,) = lone_rank.steps_read(out)
            outcomes.append(outcome)
            cli.run("checkpoint", "verify", out)
            for rank in 2, 0, 1:
                assert lone_rank.steps_read(out) == {outcome}
                lone_rank.save(out, rank, "next")
            assert lone_rank.steps_read(out) == {"next"} and len(os.listdir(out)) == 6
            if status != -9:
                assert status == 0 and outcome == "new"
                break
    assert outcomes.count("old") >= 4 and outcomes.count("new") >= 10
