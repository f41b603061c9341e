"""The writer and the reader of `torch.distributed.checkpoint`, with tensors on a GPU."""

import pytest
import torch
import torch.distributed.checkpoint as dcp

from metatrace import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


@pytest.mark.parametrize("threads, copy_ahead", [(1, 0), (1, 10_000_000), (3, 1000)])
def test_a_save_sees_the_work_on_the_callers_stream(tmp_path, threads, copy_ahead):
    base = torch.zeros(2048, 1024, device="cuda")
    state = {"whole": base, "transposed": base.T, "column": base[:, 3], "host": torch.arange(3)}
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(500_000_000)
        base.normal_()
        writer = checkpoint.FileSystemWriter(tmp_path, thread_count=threads, per_thread_copy_ahead=copy_ahead)
        dcp.save(state, storage_writer=writer)
    torch.cuda.synchronize()
    for reader in dcp.FileSystemReader, checkpoint.FileSystemReader:
        loaded = {key: torch.zeros_like(tensor) for key, tensor in state.items()}
        dcp.load(loaded, storage_reader=reader(tmp_path))
        torch.testing.assert_close(loaded, state, rtol=0, atol=0)
