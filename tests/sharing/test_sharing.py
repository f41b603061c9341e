"""`metatrace.sharing`, with real processes. S numbers are the statements on sharing."""

import contextlib
import gc
import multiprocessing
import os
import queue
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy
import peers
import pytest
import torch

import metatrace
from metatrace import sharing

FORK = multiprocessing.get_context("fork")


class Subclass(torch.Tensor):
    pass


def channels(context, kind):
    """Our outgoing and incoming ends, and then the peer's."""
    if kind == "socket":
        ours, theirs = context.Pipe()
        return ours, ours, theirs, theirs
    if kind == "pipe":
        (their_in, our_out), (our_in, their_out) = context.Pipe(False), context.Pipe(False)
        return our_out, our_in, their_in, their_out
    make = {"queue": context.Queue, "simple": context.SimpleQueue, "ours": lambda: sharing.Queue(context)}[kind]
    there, back = make(), make()
    return there, back, there, back


@contextlib.contextmanager
def peer(method="fork", kind="socket"):
    context = multiprocessing.get_context(method)
    outgoing, incoming, *theirs = channels(context, kind)
    child = context.Process(target=peers.serve, args=theirs, daemon=True)
    child.start()

    def call(*request, **options):
        sharing.send(outgoing, request, **options)
        return sharing.recv(incoming, None if kind == "simple" else 120)

    yield call
    sharing.send(outgoing, None)
    child.join()
    assert child.exitcode == 0


@pytest.fixture(scope="module")
def call():
    with peer("spawn") as calling:
        yield calling


def segments(process="self"):
    lines = Path(f"/proc/{process}/maps").read_text().splitlines()
    return {line.split()[4] for line in lines if "metatrace" in line and " rw-s " in line}


def names():
    return set(Path("/dev/shm").glob("metatrace-*"))


@pytest.mark.parametrize(
    "method, kind",
    [
        *[("fork", kind) for kind in ("socket", "pipe", "queue", "simple", "ours")],
        ("spawn", "queue"),
        ("spawn", "ours"),
    ],
)
@pytest.mark.parametrize("transport", ["descriptor", "named"])
def test_writes_are_seen_views_stay_one_and_a_tensor_comes_back(method, kind, transport):  # S3, S4
    with peer(method, kind) as call:
        whole = torch.zeros(4, 6)
        unsent, before = whole[3], whole.data_ptr()
        call(peers.add_one, whole[:, 1::2], transport=transport)
        assert whole.data_ptr() != before and unsent.tolist() == [0, 1] * 3
        assert call(peers.storage_count, [whole, whole.T, whole.view(torch.int8)[1]]) == 1
        back = call(peers.echo, whole[1:, 2])
        assert back.untyped_storage() is whole.untyped_storage() and back.storage_offset() == 8

        array = sharing.share(numpy.zeros(4), transport=transport)
        call(peers.add_one, array[::-2])
        assert array.tolist() == [0, 1, 0, 1] and call(peers.echo, array).ctypes.data == array.ctypes.data


def test_what_a_tensor_keeps_and_loses(call):  # S1
    parameter = torch.nn.Parameter(torch.randn(3))
    parameter.sum().backward()
    parameter.register_hook(peers.echo)
    pairs = torch.randn(2, dtype=torch.complex64)
    sent = [parameter, torch.ones(2, 3, requires_grad=True), pairs.conj(), pairs.conj().imag, torch.ones(0, 2)]
    sent += [
        torch.ones(2, 1).expand(2, 5),
        torch.tensor(1.5, dtype=torch.bfloat16),
        torch.ones(3).to(torch.float8_e5m2),
    ]
    with pytest.warns(UserWarning, match="hook"):
        received = call(peers.echo, sent)
    for before, after in zip(sent, received, strict=True):
        fields = [
            (type(t), t.dtype, t.stride(), t.requires_grad, t.is_conj(), t.is_neg(), t.tolist())
            for t in (before, after)
        ]
        assert fields[0] == fields[1] and after.is_leaf and after.grad is None and after._base is None
    (received[0] * 2).sum().backward()
    assert received[0].grad.tolist() == [2, 2, 2]


def test_a_hook_on_the_accumulated_gradient_stays_behind_with_a_warning():  # S1
    weight = torch.ones(2, requires_grad=True)
    weight.register_post_accumulate_grad_hook(print)
    with pytest.warns(UserWarning, match="hooks are not sent"):
        assert not sharing.share(weight)._post_accumulate_grad_hooks


def test_attributes_go_along(call):
    weight = torch.nn.Parameter(torch.ones(2))
    weight.scale, weight.itself = torch.tensor(0.5), weight
    received, buffer = call(peers.echo, [weight, torch.nn.Buffer(torch.eye(2).to_sparse(), persistent=False)])
    assert received.scale.data_ptr() == weight.scale.data_ptr() and received.itself is received
    assert isinstance(buffer, torch.nn.Buffer) and not buffer.persistent


def test_what_cannot_be_sent():  # S2, S9
    with pytest.raises(metatrace.InputError, match="detach it"):
        sharing.pack(torch.ones(2, requires_grad=True) * 2)
    with pytest.raises(metatrace.InputError, match="send a tensor"):
        sharing.pack(torch.ones(2, device="meta").untyped_storage())
    with pytest.raises(metatrace.InputError, match="transport"):
        sharing.pack(1, transport="file")
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    with pytest.raises(metatrace.InputError, match="do not fit a storage"):
        sharing.pack(freed)


def test_a_storage_alone(call):  # S3
    tensor = torch.arange(3, dtype=torch.int16)
    untyped, typed = call(peers.echo, (tensor.untyped_storage(), tensor.storage()))
    assert untyped is tensor.untyped_storage() and (typed.dtype, typed.data_ptr()) == (torch.int16, tensor.data_ptr())


def test_tensors_of_several_parts_and_whole_modules(call):  # S9
    dense = torch.eye(4)
    sparse = [dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_csc(), dense.to_sparse_bsr((2, 2))]
    for before, after in zip(sparse, call(peers.echo, sparse), strict=True):
        assert after.layout == before.layout and torch.equal(after.to_dense(), dense)
        assert after.values().data_ptr() == before.values().data_ptr()
    assert not call(peers.echo, torch.sparse_coo_tensor([[0, 0]], [1, 2], (2,))).is_coalesced()
    for layout in torch.strided, torch.jagged:
        nested = torch.nested.nested_tensor([dense, dense[:1]], layout=layout)
        back = call(peers.echo, nested)
        assert [part.data_ptr() for part in back.unbind()] == [part.data_ptr() for part in nested.unbind()]
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    model[1].weight = model[0].weight
    back = call(peers.echo, model)
    assert back[1].weight is back[0].weight and back[0].weight.data_ptr() == model[0].weight.data_ptr()


def test_meta_tensors_and_graphs(call, tiny):  # S9
    base = torch.empty(4, 6, device="meta")
    view, whole = call(peers.echo, (base[1:, 2], base))
    assert view.untyped_storage() is whole.untyped_storage() and (view.stride(), view.storage_offset()) == ((6,), 8)

    real = torch.nn.Parameter(torch.ones(4, 6))
    convert = metatrace.MetaConverter(metatrace.ShapeEnv())
    fakes = convert(real), convert(real.T), metatrace.MetaTensor((2, 3))
    parameter, transposed, plain = received = call(peers.echo, fakes)
    assert list(map(repr, received)) == list(map(repr, fakes))
    assert transposed.base == parameter and transposed.storage is parameter.storage is not plain.storage
    assert [symbol.example for symbol in parameter.env.symbols.values()][:2] == [4, 6]

    with torch._subclasses.FakeTensorMode():
        theirs = torch.empty(2, 3)
        pair = theirs, theirs[0]
    first, second = call(peers.echo, pair)
    assert (first.sizes, first.device) == ((2, 3), "cpu") and first.storage is second.storage

    graph = metatrace.load(tiny, {"tokens": ("batch", 7)})
    assert call(peers.echo, graph).to_json() == graph.to_json()


def test_private_arrays_are_copied_with_their_overlap(call):
    base = numpy.arange(12.0)
    frozen = numpy.array(["2026-01-01"], "datetime64[D]")
    frozen.flags.writeable = False
    sent = [base[1:6], base[8:3:-1], base[10:], frozen, numpy.array([(1, 2.5)], "i1,f8"), numpy.array([{}]), base[:0]]
    received = call(peers.echo, sent)
    for before, after in zip(sent, received, strict=True):
        assert (after.dtype, after.tolist(), after.flags.writeable) == (
            before.dtype,
            before.tolist(),
            before.flags.writeable,
        )
        assert not numpy.shares_memory(before, after)
    assert numpy.shares_memory(*received[:2]) and received[0].ctypes.data % 64 == sent[0].ctypes.data % 64


def test_arrays_and_tensors_on_each_others_memory(call):
    array = sharing.share(numpy.zeros(6, "float32"))
    call(peers.add_one, torch.from_numpy(array[4:]))
    tensor = sharing.share(torch.zeros(3))
    call(peers.add_one, tensor.numpy()[:1])
    assert (array.tolist(), tensor.tolist()) == ([0, 0, 0, 0, 1, 1], [1, 0, 0])


def test_subclasses_on_a_shared_array_stay_on_it(call):
    array = sharing.share(numpy.zeros(8, "float32"))
    masked = numpy.ma.masked_array(array[2:4], [False, True], fill_value=7)
    for sent in array[:2].view(numpy.recarray), masked, torch.from_numpy(array[6:]).as_subclass(Subclass):
        call(peers.add_one, sent)
        assert type(call(peers.echo, sent)) is type(sent)
    assert array.tolist() == [1, 1, 1, 0, 0, 0, 1, 1] and call(peers.echo, masked).filled().tolist() == [1, 7]


def test_what_pytorch_has_shared_stays_shared(call):
    tensor = torch.zeros(3).share_memory_()
    address = tensor.data_ptr()
    call(peers.add_one, tensor)
    assert tensor.is_shared() and (tensor.data_ptr(), tensor.tolist()) == (address, [1, 1, 1])
    assert call(peers.echo, tensor).data_ptr() == address


def test_memory_goes_with_its_last_tensor_without_the_collector(call):
    gc.collect()
    gc.disable()
    try:
        before = segments()
        received = call(peers.echo, [torch.ones(3), numpy.ones(3)])
        assert len(segments() - before) == 2
        del received
        assert segments() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("kind, transport", [("socket", "descriptor"), ("ours", "descriptor"), ("queue", "named")])
def test_a_message_outlives_its_sender(kind, transport):  # S6, S7
    before = names()
    _, incoming, _, outgoing = channels(FORK, kind)
    child = FORK.Process(target=peers.send_array, args=(outgoing, transport))
    child.start()
    child.join()
    assert sharing.recv(incoming).tolist() == [0, 1, 2, 3, 4]
    assert names() <= before


def test_a_sender_waits_at_its_exit_for_a_queue_to_be_read():
    channel = FORK.Queue()
    child = FORK.Process(target=peers.send_array, args=(channel,))
    child.start()
    message = channel.get()
    child.join(0.5)
    assert sharing.unpack(message).tolist() == [0, 1, 2, 3, 4]
    child.join()


def test_five_thousand_tensors_under_a_limit_of_1024_descriptors():  # S6
    ours, theirs = FORK.Pipe()
    child = FORK.Process(target=peers.hold_many, args=(theirs, 5000))
    child.start()
    theirs.close()
    tensors = [torch.tensor([number]) for number in range(5000)]
    for tensor in tensors[:2500]:
        sharing.send(ours, tensor)
    sharing.send(ours, tensors[2500:])
    assert [tensor.data_ptr() for tensor in sharing.recv(ours)] == [tensor.data_ptr() for tensor in tensors]
    assert torch.cat(tensors).tolist() == list(range(1, 5001))
    child.join()


@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["first_then_second", "second_then_first"])
def test_killed_processes_leave_nothing_behind(order, tmp_path, monkeypatch):  # S8
    """Each holds a segment of its own and one of the other's, and has one in flight and one packed."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    ends, inherited = FORK.Pipe(), segments()
    children = [FORK.Process(target=peers.exchange_and_stop, args=(end,)) for end in ends]
    for child in children:
        child.start()
    for end in ends:
        end.close()
    for child in children:
        os.waitid(os.P_PID, child.pid, os.WSTOPPED)
    inodes = {inode for child in children for inode in segments(child.pid)} - inherited
    sockets = {os.readlink(fd)[8:-1] for child in children for fd in Path(f"/proc/{child.pid}/fd").iterdir()}
    listening = {line.split()[-1] for line in unix_sockets() if line.split()[6] in sockets and "@metatrace" in line}
    assert len(inodes) == 4 and len(listening) == 2
    for child in children:
        for line in Path(f"/proc/{child.pid}/maps").read_text().splitlines():
            assert line.split()[4] not in inodes or "/memfd:" in line
        assert not Path(f"/proc/{child.pid}/task/{child.pid}/children").read_text()
    for position in order:
        children[position].kill()
        children[position].join()
    assert not listening & {line.split()[-1] for line in unix_sockets()}
    assert not inodes & segments() and not os.listdir(tmp_path)


def test_the_names_of_a_killed_process_go_when_another_makes_one():
    def hold_and_stop(connection):
        held = sharing.share(numpy.ones(3), transport="named")
        connection.send(sharing.pack(numpy.arange(3), transport="named"))
        os.kill(os.getpid(), signal.SIGSTOP)
        return held

    def names_after_a_sweep():
        (sweeper := FORK.Process(target=sharing.share, args=(numpy.ones(1),), kwargs={"transport": "named"})).start()
        sweeper.join()
        return names() & made

    ours, theirs = FORK.Pipe()
    (child := FORK.Process(target=hold_and_stop, args=(theirs,))).start()
    os.waitid(os.P_PID, child.pid, os.WSTOPPED)
    made = {name for name in names() if str(name) in Path(f"/proc/{child.pid}/maps").read_text()}
    assert len(names_after_a_sweep()) == 1
    child.kill()
    child.join()
    assert not names_after_a_sweep()
    assert sharing.unpack(ours.recv()).tolist() == [0, 1, 2]


def unix_sockets():
    return Path("/proc/net/unix").read_text().splitlines()[1:]


def test_a_malformed_message_is_an_error_and_the_next_is_read():  # S10
    ours, theirs = FORK.Pipe()
    tensor = torch.ones(2)
    sharing.send(theirs, tensor)
    good = ours.recv_bytes()
    for bad in b"", b"garbage", good[:-1], good[:20], good[:-9] + bytes(9):
        theirs.send_bytes(bad)
        sharing.send(theirs, 1)
        theirs.send("plain")
        with pytest.raises(metatrace.InputError, match="message"):
            sharing.recv(ours)
        assert (sharing.recv(ours), ours.recv()) == (1, "plain")
    with pytest.raises(metatrace.InputError, match="but a dict"):
        sharing.unpack({})


def test_waiting_ends_by_a_timeout_a_signal_or_the_other_end():
    ours, theirs = socket.socketpair()
    with pytest.raises(TimeoutError):
        sharing.recv(ours, 0.01)
    with pytest.raises(queue.Empty):
        sharing.recv(sharing.Queue(), 0.01)
    earlier = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1)).start()
    with pytest.raises(KeyboardInterrupt):
        sharing.recv(ours)
    signal.signal(signal.SIGUSR1, earlier)
    theirs.close()
    with pytest.raises(EOFError):
        sharing.recv(ours)
    with pytest.raises(BrokenPipeError):
        sharing.send(ours, 1)


@pytest.mark.parametrize("channel", ["socket", "queue"])
def test_a_signal_ends_a_send_that_waits_and_no_later_message_is_misread(channel):
    ours, theirs = (sharing.Queue(),) * 2 if channel == "queue" else FORK.Pipe()
    waiting = theirs._reader if channel == "queue" else theirs

    def interrupt(thread):
        waiting.poll(60)
        while not is_over.wait(0.01):
            signal.pthread_kill(thread, signal.SIGUSR1)

    def once(*_):
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        raise KeyboardInterrupt

    is_over, earlier = threading.Event(), signal.signal(signal.SIGUSR1, once)
    (thread := threading.Thread(target=interrupt, args=(threading.get_ident(),))).start()
    with pytest.raises(KeyboardInterrupt):
        sharing.send(ours, bytes(1 << 24))
    is_over.set()
    thread.join()
    signal.signal(signal.SIGUSR1, earlier)
    with pytest.raises(BrokenPipeError):
        sharing.send(ours, 1)
    with pytest.raises(EOFError, match="middle of a message"):
        sharing.recv(theirs)


def test_nothing_is_global_until_it_is_installed():
    script = """
import multiprocessing, sys
from multiprocessing.reduction import ForkingPickler
import metatrace
sharing = metatrace.sharing
assert sharing.share([1]) == [1] and "torch" not in sys.modules and "numpy" not in sys.modules
import torch
before = dict(ForkingPickler._extra_reducers)
sharing.share(torch.ones(1))
assert ForkingPickler._extra_reducers == before

sharing.install()
tensor = torch.zeros(2)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply(torch.Tensor.add_, (tensor, 1)).data_ptr() == tensor.data_ptr()
    assert pool.apply(repr, (metatrace.MetaTensor((2,)),)) == "<MetaTensor float32[2]>"
assert tensor.tolist() == [1, 1] and not torch.UntypedStorage.is_shared(tensor.untyped_storage())
sharing.share(tensor := torch.ones(2), transport="named")
"""
    before = names()
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
    assert names() <= before
