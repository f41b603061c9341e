"""After `sharing.install()`, what PyTorch's reducers send is still sent, and no array or export is cut off."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.pool import ThreadPool
from multiprocessing.reduction import ForkingPickler

import numpy
import pytest
import torch

from metatrace import _core, sharing
from metatrace.sharing import _autograd, _racing_moves

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


class Subclass(torch.Tensor):
    pass


class Holder:
    def __init__(self, value):
        self.value = value


class Opaque(Holder):
    """Only the queue's own thread finds its value."""

    def __reduce__(self):
        return Holder, (self.value,)


class FailsToArrive:
    def __reduce__(self):
        return int, ("no number",)


@pytest.fixture(params=["file_descriptor", "file_system"])
def through(request, monkeypatch):
    """Sends a value through a queue, whose own thread pickles it."""
    monkeypatch.setattr(ForkingPickler, "_extra_reducers", dict(ForkingPickler._extra_reducers))
    monkeypatch.setattr(torch.multiprocessing, "_sharing_strategy", request.param)
    sharing.install()
    sharing.install()
    queue = multiprocessing.Queue()

    def send(value):
        queue.put(value)
        return queue.get(timeout=60)

    yield send
    queue.close()
    queue.join_thread()


def exported(export):
    return lambda values, _: (tensor := torch.tensor(values), export(tensor))


def on_a_memmap(values, path):
    values.tofile(path)
    return torch.from_numpy(numpy.memmap(path, "f4", "r+")), numpy.memmap(path, "f4", "r")


def on_a_file(values, path):
    values.tofile(path)
    return torch.from_file(str(path), shared=True, size=len(values)), numpy.memmap(path, "f4", "r")


PAIRS = {
    "numpy": exported(torch.Tensor.numpy),
    "dlpack": exported(numpy.from_dlpack),
    "base": lambda values, _: ((array := torch.tensor(values).numpy()).base, array),
    "from_numpy": lambda values, _: (torch.from_numpy(array := values.copy()), array),
    "memmap": on_a_memmap,
    "from_file": on_a_file,
}


@pytest.mark.parametrize("size", [4, 1 << 19])
@pytest.mark.parametrize("make", PAIRS.values(), ids=PAIRS)
def test_an_array_stays_on_its_tensor(through, make, size, tmp_path):
    values = numpy.arange(size, dtype="f4")
    tensor, array = make(values, tmp_path / "data")
    with pytest.warns(UserWarning, match="sent as a copy.*sharing.share"):
        received = through([tensor])[0]
    tensor[0] = 88
    assert array[0] == 88 and numpy.array_equal(received, values)
    assert through(tensor)[0] == 88


@pytest.mark.parametrize(
    "wrap, unwrap",
    [
        (torch.nn.Parameter, torch.Tensor.detach),
        (lambda tensor: tensor.as_subclass(Subclass), lambda tensor: tensor),
        (torch.Tensor.untyped_storage, lambda storage: torch.empty(0).set_(storage)),
        (torch.Tensor.storage, lambda storage: torch.empty(0).set_(storage)),
        (lambda tensor: torch.sparse_coo_tensor([[0, 1]], tensor), torch.Tensor.to_dense),
    ],
)
def test_an_array_stays_on_whatever_holds_its_storage(through, wrap, unwrap):
    tensor = torch.from_numpy(array := numpy.array([1, 2], "f4"))
    received = through(sent := wrap(tensor))
    assert type(received) is type(sent) and unwrap(received).tolist() == [1, 2]
    assert tensor.data_ptr() == array.ctypes.data


VIEWS = {
    "whole_first": lambda t: [t, t[3:9], t.view(torch.uint8)[5:]],
    "whole_last": lambda t: [t.view(torch.uint8)[7:9], t[30:], t[3:9].view(2, 3).T, t],
    "chain": lambda t: [t[5:10], t[20:30], t[9:21], t[1::7], t[:0], t[4].expand(3)],
    "pairs": lambda t: [t[2:8].view(torch.complex64).conj(), torch.nn.Parameter(t[6:12]), t[3:]],
}


@pytest.mark.parametrize("size", [40, 40000])
@pytest.mark.parametrize("views", VIEWS.values(), ids=VIEWS)
def test_copies_alias_within_a_message(through, views, size):
    array = numpy.arange(size, dtype="f4")
    received, expected = through(views(torch.from_numpy(array))), views(torch.tensor(array))
    for number in range(len(expected)):
        assert [(type(t), t.stride(), t.tolist()) for t in received] == [
            (type(t), t.stride(), t.tolist()) for t in expected
        ]
        received[number].detach().fill_(number + 1)
        expected[number].detach().fill_(number + 1)


def test_a_row_is_copied_without_its_table(through):
    table = torch.from_numpy(array := numpy.arange(1e6).reshape(1000, 1000))
    received = through([table[3], table[900]])
    assert [row.tolist() for row in received] == array[[3, 900]].tolist()
    assert [row.untyped_storage().nbytes() for row in received] == [8000, 8000]


def test_all_else_shares_its_writes(through):
    by_descriptor, by_name, aliased = torch.ones(2), torch.ones(2), torch.ones(2)
    by_descriptor.untyped_storage()._share_fd_cpu_()
    by_name.untyped_storage()._share_filename_cpu_()
    on_array = torch.from_numpy(sharing.share(numpy.ones(4))[2:])
    arrays = [tensor.numpy() for tensor in (by_descriptor, by_name, on_array)]
    for tensor in by_descriptor, by_name, on_array, aliased[:], torch.from_numpy(numpy.ones(2)):
        through({"tensor": tensor})["tensor"].add_(1)
        assert tensor.tolist() == [2, 2]
    assert [array.tolist() for array in arrays] == [[2, 2]] * 3
    assert through(torch.tensor([1j]).conj()).tolist() == [-1j]


def test_what_we_cannot_send_is_left_to_pytorch(through, monkeypatch):
    def refuse(*_):
        raise _core.Unsupported("as for expandable segments")

    monkeypatch.setattr(_core, "pack_message", refuse)
    through(tensor := torch.ones(2)).add_(1)
    assert tensor.tolist() == [2, 2]


@pytest.mark.parametrize("act", [torch.Tensor.numpy, numpy.from_dlpack, lambda tensor: tensor.add_(1)])
def test_an_export_or_a_write_while_the_queue_copies_is_kept(through, monkeypatch, act):
    tensor, results = torch.zeros(2), []

    def then_act(copy):
        def copying(*arguments):
            made = copy(*arguments)
            results.extend([] if results else [act(tensor)])
            return made

        return copying

    monkeypatch.setattr(_racing_moves, "new_storage_on", then_act(_racing_moves.new_storage_on))
    monkeypatch.setattr(torch.UntypedStorage, "copy_", then_act(torch.UntypedStorage.copy_))
    received, expected = through(Opaque(tensor)).value, act(torch.zeros(2)).tolist()
    assert received.tolist() == tensor.tolist() == expected
    assert torch.as_tensor(results[0]).data_ptr() == tensor.data_ptr()


def from_capsule(tensor):
    return torch.from_dlpack(torch.utils.dlpack.to_dlpack(tensor))


@pytest.mark.parametrize("export", [None, torch.Tensor.numpy, numpy.from_dlpack, from_capsule])
def test_the_views_of_a_busy_caller_are_no_exports_and_hide_none(through, monkeypatch, export):
    table, views, check = torch.zeros(3, 2), [], _racing_moves.check_movable
    consumer = export and torch.as_tensor(export(table))

    def while_viewing(*arguments):
        views.append(table[0])
        _running = torch.utils.dlpack.to_dlpack(views[-1])  # As an operator on another thread holds a view.
        check(*arguments)

    monkeypatch.setattr(_racing_moves, "check_movable", while_viewing)
    through(table[1]).fill_(1)
    if export:
        assert consumer.data_ptr() == table.data_ptr()
    else:
        assert table.tolist() == [[0, 0], [1, 1], [0, 0]]


@pytest.mark.parametrize("acts", ["one view", "constant writes"])
def test_a_bare_capsule_stays_on_a_tensor_that_the_caller_goes_on_using(through, monkeypatch, acts):
    tensor, views, check = torch.zeros(2), [], _racing_moves.check_movable
    consumer = from_capsule(tensor)

    def while_using(*arguments):
        tensor.add_(1)
        if acts == "one view" and not views:
            views.append(tensor[0])
        check(*arguments)

    monkeypatch.setattr(_racing_moves, "check_movable", while_using)
    assert through(tensor).tolist() == tensor.tolist() != [0, 0]
    assert consumer.data_ptr() == tensor.data_ptr()


def test_a_state_dict_fits_a_pipe_before_it_is_read(through):
    state = torch.nn.Sequential(*(torch.nn.BatchNorm1d(size) for size in range(1, 101))).state_dict()
    message = ForkingPickler.dumps(state)
    assert len(message) < 1 << 16
    torch.testing.assert_close(ForkingPickler.loads(message), state)


def test_a_copy_takes_little_room_in_a_pipe(through):
    rows = numpy.zeros((4, 5000), "f4")
    message = ForkingPickler.dumps([torch.from_numpy(row) for row in rows])
    assert len(message) < 2000 and [row.tolist() for row in ForkingPickler.loads(message)] == rows.tolist()


class AfterTheExitBegins:
    def __reduce__(self):
        while not multiprocessing.util.is_exiting():
            time.sleep(0.01)
        return int, ()


def test_a_message_that_is_packed_during_the_exit_arrives(through):
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    (child := context.Process(target=lambda: queue.put([AfterTheExitBegins(), torch.ones(2)]))).start()
    child.join(1)
    assert queue.get(timeout=60)[1].tolist() == [1, 1]
    child.join()


def test_attributes_go_along_and_none_costs_the_message(through):
    weight = torch.nn.Parameter(torch.ones(2))
    weight.axis, weight.parts, weight.itself = 1, [torch.tensor(0.5)], weight
    weight.lock, weight.doubled, weight.odd = threading.Lock(), weight * 2, FailsToArrive()
    weight.pipe = multiprocessing.Pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        received = through(weight)
    assert vars(received).keys() == {"axis", "parts", "itself"} and received.itself is received
    assert received.axis == 1 and received.parts[0].item() == 0.5


class Rows(torch.utils.data.Dataset):
    def __init__(self):
        self.array = numpy.arange(60000).reshape(3, 20000)

    def __len__(self):
        return 3

    def __getitem__(self, number):
        if number:
            # The last row has been sent, and is still on the array.
            assert self.last.data_ptr() == self.array[number - 1].ctypes.data
        self.last = torch.from_numpy(self.array[number])
        return self.last, torch.from_numpy(self.array[number, :2].copy()), torch.tensor(os.getpid())


def test_a_loaders_workers_send_tensors_on_arrays(through):
    loader = torch.utils.data.DataLoader(
        rows := Rows(), None, num_workers=1, multiprocessing_context="fork", timeout=60
    )
    for (row, head, process), expected in zip(loader, rows.array.tolist(), strict=True):
        assert (row.tolist(), head.tolist()) == (expected, expected[:2]) and process != os.getpid()


def test_it_covers_a_pytorch_that_is_imported_later():
    script = """if True:
        import multiprocessing
        from metatrace import sharing
        sharing.install()
        import torch
        ours, theirs = multiprocessing.Pipe()
        tensor = torch.ones(2)
        array = tensor.numpy()
        ours.send(tensor)
        assert theirs.recv().tolist() == [1, 1] and array.ctypes.data == tensor.data_ptr()"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


TRAINING = """
import multiprocessing, sys, threading, torch
from metatrace import sharing

class Later:
    def __init__(self, loss):
        self.loss = loss
    def __getstate__(self):  # Only the queue's own thread finds the tensor.
        return vars(self)

sharing.install()
sys.setswitchinterval(1e-5)
model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(50)))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
queue, sent, received = multiprocessing.Queue(), [], []
taker = threading.Thread(target=lambda: received.extend(iter(queue.get, None)))
taker.start()
while len(received) < 8:
    optimizer.zero_grad()
    loss = model(torch.ones(8)).sum()
    loss.backward()
    optimizer.step()
    if len(sent) == len(received):
        sent.append((loss.item(), torch.utils.dlpack.to_dlpack(loss.detach())))  # It makes the queue search widely.
        queue.put(Later(loss.detach()))
queue.put(None)
taker.join()
assert [each.loss.item() for each in received] == [loss for loss, _ in sent]
"""


def test_a_queue_sends_while_its_caller_trains():
    done = subprocess.run([sys.executable, "-c", TRAINING], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("kind", [multiprocessing.Queue, multiprocessing.JoinableQueue])
def test_put_has_moved_the_tensors_when_it_returns(through, kind):
    class Late:
        def __reduce__(self):
            returned.wait(60)
            return int, ()

    model, queue, returned = torch.nn.Linear(2, 2), kind(), threading.Event()
    _loss = model(torch.ones(2, requires_grad=True)).sum()
    borrowed = numpy.ones(2)
    queue.put([Late(), {"model": Holder(model)}, torch.from_numpy(borrowed)])
    array = model.weight.detach().numpy()
    returned.set()
    queue.get(timeout=60)[1]["model"].value.weight.detach().fill_(7)
    assert array.tolist() == [[7, 7], [7, 7]] and borrowed.tolist() == [1, 1]


def test_a_pool_of_processes_has_moved_its_arguments_and_one_of_threads_moves_none(through):
    context, tensors = multiprocessing.get_context("fork"), [torch.ones(2) for _ in range(3)]
    with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor, ThreadPool(1) as threads:
        moved = []
        results = [pool.apply_async(torch.neg_, args=tensors[:1], callback=Holder(tensors[2]).__init__).get]
        moved.append(tensors[0].is_shared())
        results.append(executor.submit(torch.neg_, tensors[1]).result)
        moved.append(tensors[1].is_shared())
        results.append(threads.apply_async(torch.neg_, tensors[2:]).get)
        for wait in results:
            wait(60)
    assert [*moved, tensors[2].is_shared()] == [True, True, False]
    assert [tensor.tolist() for tensor in tensors] == [[-1, -1]] * 3


def test_no_gradient_is_read_while_another_thread_runs_backward():
    weight, inside, done = torch.ones(2, requires_grad=True), threading.Event(), threading.Event()

    @weight.register_hook
    def pause(gradient):
        inside.set()
        done.wait(60)

    trainer = threading.Thread(target=weight.sum().backward)
    trainer.start()
    inside.wait(60)
    during = _autograd.gradients_of([weight])
    done.set()
    trainer.join()
    assert during is None
    assert _autograd.gradients_of([weight])[0] is weight.grad


@pytest.mark.parametrize("is_exported", [False, True])
def test_a_busy_parameter_that_a_graph_has_saved_moves_unless_it_is_exported(through, monkeypatch, is_exported):
    weight, results, check = torch.nn.Parameter(torch.ones(2)), [], _racing_moves.check_movable
    _capsule = is_exported and torch.utils.dlpack.to_dlpack(weight.detach())

    def while_running(*arguments):
        results.append(weight * weight)
        _running = torch.utils.dlpack.to_dlpack(weight.data)
        check(*arguments)

    monkeypatch.setattr(_racing_moves, "check_movable", while_running)
    through(weight)
    assert results and weight.is_shared() != is_exported
