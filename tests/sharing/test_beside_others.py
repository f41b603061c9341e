"""Sharing beside the rest of a program: its threads, its exit, and PyTorch's own ways."""

import multiprocessing
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.multiprocessing.reductions import StorageWeakRef

import metatrace
from metatrace import sharing
from metatrace.sharing._loans import Loan


def at_once(work, inputs):
    begun = threading.Barrier(len(inputs))

    def one(given):
        begun.wait(60)
        return work(given)

    with ThreadPoolExecutor(len(inputs)) as pool:
        return list(pool.map(one, inputs))


def run(script):
    return subprocess.run([sys.executable, "-c", "if True:" + script], check=False, timeout=300).returncode


def test_threads_that_send_one_private_tensor_share_one_segment():
    for _ in range(20):
        tensor = torch.zeros(1 << 22)
        messages = at_once(sharing.pack, [tensor] * 4)
        tensor[0] = 1
        assert [received[0].item() for received in at_once(sharing.unpack, messages)] == [1] * 4


@pytest.mark.parametrize("is_socket", [True, False])
def test_threads_take_turns_on_one_pipe(is_socket):
    theirs, ours = multiprocessing.Pipe(is_socket)

    def work(number):
        return sharing.recv(theirs, 60) if number is None else sharing.send(ours, bytes([number]) * (1 << 21))

    received = at_once(work, [0, 1, 2, 3] + [None] * 4)[4:]
    assert sorted(received) == [bytes([number]) * (1 << 21) for number in range(4)]


def test_a_daemon_thread_on_a_pipe_does_not_spoil_the_exit():
    script = """
        import multiprocessing, threading, time
        from metatrace import sharing
        def loop(ours, theirs):
            while True:
                sharing.send(ours, 1)
                sharing.recv(theirs)
        threading.Thread(target=loop, args=multiprocessing.Pipe(), daemon=True).start()
        time.sleep(0.2)"""
    assert run(script) == 0


def test_a_loaders_workers_do_not_wait_with_batches_that_nobody_wants():
    script = """
        import os, torch
        from metatrace import _core, sharing
        sharing.install()
        _core.wait_until_unpacked = lambda _: os._exit(3)
        batches = iter(torch.utils.data.DataLoader(torch.arange(64), 4, num_workers=2, multiprocessing_context="fork"))
        assert next(batches).tolist() == [0, 1, 2, 3]
        batches._shutdown_workers()
        os._exit(sum(worker.exitcode for worker in batches._workers))"""
    assert run(script) == 0


def test_pytorch_takes_a_sent_tensor_for_shared_and_leaves_it_there():
    tensor = torch.zeros(4)
    message = sharing.pack(tensor)
    assert tensor.is_shared() and not tensor.clone().is_shared()
    assert tensor.share_memory_() is tensor and tensor.untyped_storage().share_memory_() is tensor.untyped_storage()
    sharing.unpack(message).add_(1)
    assert tensor.tolist() == [1] * 4


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_pytorchs_own_queue_keeps_a_sent_tensor_shared(strategy):
    script = f"""
        import multiprocessing, torch
        from metatrace import sharing
        torch.multiprocessing.set_sharing_strategy({strategy!r})
        with multiprocessing.get_context("fork").Pool(1) as pool:
            for transport in "descriptor", "named":
                tensor = torch.zeros(3, dtype=torch.int8)
                array = sharing.share(tensor, transport=transport).numpy()
                back = pool.apply(torch.Tensor.add_, (tensor[1:], 1))
                assert array.tolist() == [0, 1, 1] and tensor.data_ptr() == array.ctypes.data == back.data_ptr() - 1"""
    assert run(script) == 0


@pytest.mark.parametrize("resize", [lambda tensor: tensor.resize_(1 << 20), lambda tensor: tensor.storage().resize_(2)])
def test_a_loan_keeps_the_memory_that_a_resize_gives_up(resize):
    """A loan is for a CUDA storage, but does the same for any."""
    tensor = torch.arange(100, dtype=torch.uint8)
    storage, address = tensor.untyped_storage(), tensor.data_ptr()
    loan = Loan.of(storage)
    assert Loan.of(storage) is loan and loan.storage is storage and tensor.data_ptr() == address
    resize(tensor)
    others = [torch.zeros(100, dtype=torch.uint8) for _ in range(50)]
    assert storage[:2].tolist() == [0, 1] and address not in [other.data_ptr() for other in [tensor, *others]]
    assert (loan.storage.data_ptr(), loan.storage.tolist()) == (address, list(range(100)))
    assert Loan.of(storage).storage is storage
    old = StorageWeakRef(loan.storage)
    del loan
    assert old.expired() and storage[:2].tolist() == [0, 1]


def test_a_storage_owns_its_memory_again_after_a_loan():
    tensor = torch.arange(100)
    loan, reference = Loan.of(tensor.untyped_storage()), StorageWeakRef(tensor.untyped_storage())
    del loan
    # PyTorch clones lazily only from a storage that its allocator's deleter frees.
    assert torch._lazy_clone(tensor).tolist() == list(range(100))
    del tensor
    assert reference.expired()


def test_a_real_tensor_arrives_real_inside_a_fake_mode():
    message = sharing.pack(torch.arange(3))
    with FakeTensorMode():
        received = sharing.unpack(message)
    assert received.tolist() == [0, 1, 2]


def test_a_private_column_is_sent_without_the_others():
    column = numpy.arange(10000.0).reshape(100, 100)[:, 3]
    received = sharing.share(column)
    assert received.tolist() == column.tolist() and received.base.nbytes < column.nbytes + 64


def test_timeouts():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.settimeout(0.01)
        with pytest.raises(TimeoutError):
            sharing.recv(theirs)
    queue = sharing.Queue()
    for timeout in 1e7, float("inf"):
        queue.put(5)
        assert queue.get(timeout) == 5
    with pytest.raises(metatrace.InputError, match="takes no timeout"):
        sharing.recv(multiprocessing.SimpleQueue(), 1)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch has no MKL-DNN")
def test_an_opaque_tensor_is_refused():
    with pytest.raises(metatrace.Unsupported, match="to_dense"):
        sharing.pack(torch.ones(2).to_mkldnn())
