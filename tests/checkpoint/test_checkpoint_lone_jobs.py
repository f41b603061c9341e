"""Real processes that save on their own, in the jobs of `lone_jobs.py`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from states import convert


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("jobs")


@pytest.fixture(scope="module")
def loaded(folder):
    call = [sys.executable, Path(__file__).with_name("lone_jobs.py"), folder]
    done = subprocess.run(
        call, capture_output=True, text=True, timeout=600, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout)


@pytest.mark.parametrize("job", ["restart", "restart on own disk", "between", "between on own disk"])
def test_a_restart_after_one_rank_died_loads_the_save_before_and_goes_on(loaded, job):
    assert loaded[job] == [[100, 150], [100, 150]]


@pytest.mark.parametrize("job", ["skipped", "skipped on own disk"])
def test_ranks_that_are_out_of_step_after_a_skipped_save_are_refused(loaded, job):
    assert len(loaded[job]) == 2 and all("out of step" in str(answer) for answer in loaded[job])


def test_ranks_that_are_out_of_step_are_neither_whole_nor_converted(cli, loaded, folder):
    assert "out of step" in cli.run("checkpoint", "verify", folder / "mixture", status=3).stdout
    assert "out of step" in convert(cli, folder / "mixture", folder / "out", "torch", status=2).stderr
    cli.run("checkpoint", "plan", folder / "mixture", "--ranks", "2", "--one-save")
    assert loaded["saved after the skip"] == [400, 400]


@pytest.mark.parametrize("job", ["two folders", "two folders on own disk"])
def test_saves_into_two_folders_at_once(loaded, job):
    assert loaded[job] == [[[step, -step] for step in range(1, 21)]] * 2


def test_a_job_that_grows_onto_a_second_nodes_disk(loaded):
    assert loaded["grown"] == [200] * 4


def test_ranks_that_move_to_each_others_disks(loaded):
    assert loaded["swapped"] == [1, 1]


def test_a_rank_that_never_saved_does_not_join_the_run_before_the_restart(loaded):
    assert loaded["early"] == [150, 150]


def test_a_first_save_in_the_background_adds_no_collective_to_the_training_loop(loaded):
    assert loaded["beside"] == [7, 7]


def test_each_rank_may_load_another_whole_checkpoint(loaded):
    assert loaded["own choice"] == [1, 2]


def test_parts_of_different_saves_on_different_disks_are_refused(loaded):
    assert len(loaded["mixed disks"]) == 2 and all("another save" in answer for answer in loaded["mixed disks"])
