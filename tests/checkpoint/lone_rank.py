"""One rank of three saves its step on its own: FOLDER RANK STEP. It runs under strace, and so does without PyTorch."""

import os
import sys

from metatrace import _core


def save(folder, rank, step):
    options = {
        "file_per_item": False,
        "sync": True,
        "threads": 1,
        "copy_ahead": 0,
        "overwrite": True,
        "compress": False,
    }
    writer = _core.CheckpointWriter(os.fsencode(folder), **options, coordinated=False, save_id=step, ranks=3)
    key, pending = f"rank{rank}", writer.prepare(rank)
    (place,) = writer.write(rank, [(key, None)], False, lambda _: step.encode())
    writer.commit(pending, [(key, (key,), None)], [(key, (), 0, place)])


def steps_read(folder):
    """As each rank reads its own part, and as one process reads all."""
    readers = [(rank, own) for rank in range(3) for own in (rank, None)]
    return {
        _core.CheckpointReader(os.fsencode(folder), own, True).read_archive(f"rank{rank}", 0).decode()
        for rank, own in readers
    }


if __name__ == "__main__":
    save(sys.argv[1], int(sys.argv[2]), sys.argv[3])
