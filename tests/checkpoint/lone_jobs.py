"""Jobs whose ranks save on their own under the given folder. It prints what each rank of each job loaded."""

import contextlib
import glob
import json
import multiprocessing
import os
import shutil
import sys
import threading
import time

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from metatrace.checkpoint import FileSystemReader, FileSystemWriter


def job(ranks, work):
    """Gloo gets fresh keys for each job, but the default store keeps its own, as one that outlives a restart does."""
    context = multiprocessing.get_context("fork")
    results, name = context.SimpleQueue(), os.urandom(8).hex()

    def run(rank):
        dist.init_process_group("gloo", store=dist.FileStore(name, -1), rank=rank, world_size=ranks)
        lasting = dist.FileStore("store", -1)
        dist.distributed_c10d._get_default_store = lambda: lasting
        results.put((rank, work(rank)))
        dist.barrier()

    workers = [context.Process(target=run, args=(rank,)) for rank in range(ranks)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return [result for _, result in sorted(results.get() for _ in workers if not results.empty())]


def state(step):
    return {f"w{dist.get_rank()}": torch.tensor(step)}


def save(folder, step, how=dcp.save):
    return how(state(step), storage_writer=FileSystemWriter(folder), use_collectives=False)


def load(folder, **options):
    try:
        dcp.load(into := state(0), storage_reader=FileSystemReader(folder, **options))
    except dcp.CheckpointException as error:
        return str(error)
    return into.popitem()[1].item()


def rank_1_dies_while_writing(rank, folder):
    class Writer(FileSystemWriter):
        def write_data(self, *args):
            if rank == 1:
                os._exit(0)
            return super().write_data(*args)

    save(folder, 100)
    with contextlib.suppress(RuntimeError):
        dcp.save(state(200), storage_writer=Writer(folder), use_collectives=False)
    os._exit(0)


def rank_1_dies_between_saves(rank, folder):
    save(folder, 100)
    time.sleep(rank)  # Its end must not fail the barrier that rank 0 is leaving.
    if rank == 0:
        with contextlib.suppress(RuntimeError):
            save(folder, 200)
    os._exit(0)


def rank_1_skips_a_save(rank, folder):
    """Each later save of rank 1 meets the one before it of rank 0, whose last waits in vain."""
    for step in 100, 200, 300:
        if (rank, step) != (1, 200):
            with contextlib.suppress(RuntimeError):
                save(folder, step)
    time.sleep(rank)  # Its end must not fail the barrier that rank 0 is leaving.
    os._exit(0)


def restarted(folder, **options):
    before = load(folder, **options)
    save(folder, 150)
    return before, load(folder)


def two_folders(disk):
    loaded, folders = [], {f"{disk}/model": 1, f"{disk}/optim": -1}
    for step in range(1, 21):
        for saving in [save(folder, sign * step, dcp.async_save) for folder, sign in folders.items()]:
            saving.result()
        dist.barrier()
        loaded.append(list(map(load, folders)))
    return loaded


def on_own_node(rank, step):
    save(f"node{rank // 2}", step)
    return load(f"node{rank // 2}")


def swapped_nodes(rank):
    for step in 0, 1:
        save(f"swapped{(rank + step) % 2}", step)
    return load(f"swapped{(rank + 1) % 2}")


def first_save_cut_short(rank):
    if rank == 0:
        with contextlib.suppress(RuntimeError):
            save("early", 200)
    time.sleep(0.05)  # The kernel dates a process to a hundredth of a second.
    os._exit(0)


def rank_1_comes_first(rank):
    """With rank 0's part of step 200 staged, rank 1's new part must not complete that save."""
    if rank == 0:
        while not glob.glob("early/__1_0.*.distcp") or glob.glob("early/__1.*.tmp"):
            time.sleep(0.01)
    save("early", 150)
    return load("early")


def beside_training(rank):
    """Rank 1's save has begun before its loop goes on, and rank 0's only afterwards."""
    begun, is_reduced = threading.Event(), threading.Event()

    class Writer(FileSystemWriter):
        def set_up_storage_writer(self, *args, **kwargs):
            if rank == 0:
                is_reduced.wait()
            super().set_up_storage_writer(*args, **kwargs)
            begun.set()
            is_reduced.wait()

    saving = dcp.async_save(state(7), storage_writer=Writer("beside"), use_collectives=False)
    has_begun = rank == 0 or begun.wait(60)
    dist.all_reduce(torch.ones(3))
    is_reduced.set()
    saving.result()
    return has_begun and load("beside")


def each_loads_another_step(rank, disk):
    for step in 1, 2:
        save(f"{disk}/step{step}", step)
    return load(f"{disk}/step{rank + 1}")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    job(2, lambda rank: rank_1_dies_while_writing(rank, "restart"))
    job(2, lambda rank: rank_1_dies_while_writing(rank, f"restart{rank}"))
    job(2, lambda rank: rank_1_dies_between_saves(rank, "between"))
    job(2, lambda rank: rank_1_dies_between_saves(rank, f"between{rank}"))
    job(2, lambda rank: rank_1_skips_a_save(rank, "skipped"))
    shutil.copytree("skipped", "mixture")
    job(2, lambda rank: rank_1_skips_a_save(rank, f"skipped{rank}"))
    job(2, lambda rank: save("early", 100) and None)
    job(2, lambda rank: on_own_node(rank, 100))
    job(2, first_save_cut_short)
    jobs = {
        "early": (2, rank_1_comes_first),
        "restart": (2, lambda rank: restarted("restart")),
        "restart on own disk": (2, lambda rank: restarted(f"restart{rank}")),
        "between": (2, lambda rank: restarted("between", one_save=True)),
        "between on own disk": (2, lambda rank: restarted(f"between{rank}", one_save=True)),
        "skipped": (2, lambda rank: load("skipped")),
        "skipped on own disk": (2, lambda rank: load(f"skipped{rank}")),
        "saved after the skip": (2, lambda rank: save("skipped", 400) and load("skipped")),
        "two folders": (2, lambda rank: two_folders("both")),
        "two folders on own disk": (2, lambda rank: two_folders(f"both{rank}")),
        "mixed disks": (2, lambda rank: each_loads_another_step(rank, f"disk{rank}")),
    }
    jobs["swapped"] = 2, swapped_nodes
    jobs |= {"beside": (2, beside_training), "own choice": (2, lambda rank: each_loads_another_step(rank, "shared"))}
    jobs["grown"] = 4, lambda rank: on_own_node(rank, 200)
    print(json.dumps({name: job(*each) for name, each in jobs.items()}))
