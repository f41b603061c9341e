"""CUDA tensors between two processes, and replicas on a GPU."""

import multiprocessing

import pytest
import torch

import metatrace
from metatrace import sharing


def add_one_and_return(connection):
    whole, part = sharing.recv(connection)
    assert whole.untyped_storage() is part.untyped_storage() and whole.sum().item() == 7 * whole.numel()
    part.add_(1)
    sharing.send(connection, part)
    del whole, part
    connection.recv()
    assert sharing.release_lent() == 0


def test_a_tensor_goes_to_another_process_and_comes_back():
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=add_one_and_return, args=(theirs,))
    child.start()
    theirs.close()
    neighbour, whole = torch.zeros(100, device="cuda"), torch.zeros(1000, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        torch.cuda._sleep(2_000_000_000)
        sharing.send(ours, (whole.fill_(7), whole[10:20]))
        back = sharing.recv(ours)
        assert back.untyped_storage() is whole.untyped_storage() and whole[9:11].tolist() == [7, 8]
    ours.send(None)
    child.join()
    assert child.exitcode == 0 and sharing.release_lent() == 0 and not neighbour.any()
    with pytest.raises(metatrace.InputError, match="send a tensor"):
        sharing.pack(whole.untyped_storage())


def test_replicas_have_the_callers_stream_and_autocast():
    layer, stream = torch.nn.Linear(4, 4).cuda(), torch.cuda.Stream()
    inputs = [torch.ones(2, 4, device="cuda")] * 2
    with torch.cuda.stream(stream), torch.autocast("cuda", torch.bfloat16):
        found = metatrace.parallel_apply([lambda x: (layer(x).dtype, torch.cuda.current_stream())] * 2, inputs)
    assert found == [(torch.bfloat16, stream)] * 2
