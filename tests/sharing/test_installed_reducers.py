"""After `sharing.install()`, what PyTorch's reducers send is still sent, and no array or export is cut off."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
import warnings
from multiprocessing.reduction import ForkingPickler

import numpy
import pytest
import torch

from metatrace import _core, sharing
from metatrace.sharing import _reducers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


class Subclass(torch.Tensor):
    pass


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

    monkeypatch.setattr(_reducers, "new_storage_on", then_act(_reducers.new_storage_on))
    monkeypatch.setattr(torch.UntypedStorage, "copy_", then_act(torch.UntypedStorage.copy_))
    received, expected = through(tensor), act(torch.zeros(2)).tolist()
    assert received.tolist() == tensor.tolist() == expected
    assert torch.as_tensor(results[0]).data_ptr() == tensor.data_ptr()


def from_capsule(tensor):
    return torch.from_dlpack(torch.utils.dlpack.to_dlpack(tensor))


@pytest.mark.parametrize("export", [None, torch.Tensor.numpy, numpy.from_dlpack, from_capsule])
def test_the_views_of_a_busy_caller_are_no_exports_and_hide_none(through, monkeypatch, export):
    table, views, check = torch.zeros(3, 2), [], _reducers.check_movable
    consumer = export and torch.as_tensor(export(table))

    def while_viewing(*arguments):
        views.append(table[0])
        _running = torch.utils.dlpack.to_dlpack(views[-1])  # As an operator on another thread holds a view.
        check(*arguments)

    monkeypatch.setattr(_reducers, "check_movable", while_viewing)
    through(table[1]).fill_(1)
    if export:
        assert consumer.data_ptr() == table.data_ptr()
    else:
        assert table.tolist() == [[0, 0], [1, 1], [0, 0]]


@pytest.mark.parametrize("acts", ["one view", "constant writes"])
def test_a_bare_capsule_stays_on_a_tensor_that_the_caller_goes_on_using(through, monkeypatch, acts):
    tensor, views, check = torch.zeros(2), [], _reducers.check_movable
    consumer = from_capsule(tensor)

    def while_using(*arguments):
        tensor.add_(1)
        if acts == "one view" and not views:
            views.append(tensor[0])
        check(*arguments)

    monkeypatch.setattr(_reducers, "check_movable", while_using)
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
