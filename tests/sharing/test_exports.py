"""A send moves no storage from under a NumPy array, a mapped file or a DLPack export, and refuses no other."""

import contextlib
import copy
import functools
import gc
import io
import multiprocessing
import socket
import types
import weakref

import numpy
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import metatrace
from metatrace import sharing

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")


class Subclass(torch.Tensor):
    pass


def loaded(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def jagged():
    return torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(1, 3)], layout=torch.jagged)


EXPORTS = {
    "numpy": torch.Tensor.numpy,
    "asarray": numpy.asarray,
    "memoryview": lambda tensor: memoryview(tensor.numpy()),
    "numpy_and_back": lambda tensor: torch.from_numpy(tensor.numpy()),
    "dlpack": numpy.from_dlpack,
    "dlpack_and_back": torch.from_dlpack,
    "capsule": torch.to_dlpack,
}
ALIASES = {
    "itself": lambda tensor: tensor,
    "view": lambda tensor: tensor[1:],
    "detach": torch.Tensor.detach,
    "data": lambda tensor: tensor.data,
    "dtype": lambda tensor: tensor.view(torch.int32),
}
SENT = ALIASES | {
    "storage": torch.Tensor.untyped_storage,
    "subclass": lambda tensor: tensor.as_subclass(Subclass),
    "parameter": torch.nn.Parameter,
}


def assert_refused(value, *tensors):
    before = [tensor.data_ptr() for tensor in tensors]
    with pytest.raises(metatrace.Unsupported, match="clone"):
        sharing.pack(value)
    assert [tensor.data_ptr() for tensor in tensors] == before


@pytest.mark.parametrize(
    "export, alias, sent",
    [(export, alias, "itself") for export in EXPORTS for alias in ("itself", "view")]
    + [(export, alias, "view") for export in ("numpy", "dlpack") for alias in ALIASES]
    + [(export, "itself", sent) for export in ("numpy", "dlpack") for sent in list(SENT)[2:]],
)
def test_a_tensor_is_refused_for_as_long_as_its_export_lives(export, alias, sent):
    tensor = loaded(torch.zeros(4)) if alias == "view" else torch.zeros(4)
    exported = EXPORTS[export](ALIASES[alias](tensor))
    assert_refused(SENT[sent](tensor), tensor)
    del exported
    sharing.share(SENT[sent](tensor))
    assert tensor.is_shared()


@pytest.mark.parametrize("export", [torch.Tensor.numpy, numpy.from_dlpack])
@pytest.mark.parametrize(
    "make, part",
    [
        (lambda: torch.eye(3).to_sparse(), torch.Tensor._values),
        (lambda: torch.eye(3).to_sparse(), torch.Tensor._indices),
        (lambda: torch.eye(3).to_sparse_csr(), torch.Tensor.values),
        (lambda: torch.eye(3).to_sparse_csr(), torch.Tensor.crow_indices),
        (lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]), lambda nested: nested.unbind()[1]),
        (jagged, lambda nested: nested.values()),
        (jagged, lambda nested: nested._values),
        (jagged, lambda nested: nested.offsets()),
    ],
)
def test_an_export_of_a_part(make, part, export):
    whole = make()
    exported = export(part(whole))
    assert_refused(whole)
    assert exported.ctypes.data == part(whole).data_ptr()
    del exported
    assert part(sharing.share(whole)).data_ptr() == part(whole).data_ptr()


@pytest.mark.parametrize(
    "view",
    [
        torch.conj,
        torch.view_as_real,
        torch.real,
        torch.adjoint,
        lambda pairs: pairs[1:].conj()[0],
        lambda pairs: pairs.conj().imag,
        lambda pairs: [pairs.conj(), pairs.conj().imag, pairs.real],
    ],
)
def test_views_of_complex_numbers_hide_no_export(view):
    pairs = torch.ones(2, 2, dtype=torch.complex64)
    views = view(pairs)
    for export in numpy.from_dlpack, lambda _: numpy.from_dlpack(pairs[0]), torch.Tensor.numpy:
        exported = export(pairs)
        assert_refused(views, pairs)
        del exported
    sharing.share(views)
    assert pairs.is_shared()


HOLDERS = {
    "variable": lambda array: array,
    "view": lambda array: array[1:],
    "tuple": lambda array: (array,),
    "memoryview": memoryview,
    "tensor": torch.from_numpy,
    "dlpack": numpy.from_dlpack,
    "objects": lambda array: numpy.array([array, None], object),
    "far": lambda array: [[[[[types.SimpleNamespace(field={"array": array})]]]]],
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("use", [lambda base: base, lambda base: base[1:], lambda base: {"w": base.requires_grad_()}])
def test_the_base_of_an_array_is_refused_for_as_long_as_the_array_lives(hold, use):
    array = torch.zeros(4).numpy()
    holder, base = hold(array), array.base
    del array
    assert_refused(use(base), base)
    del holder
    sharing.share(use(base))
    assert base.is_shared()


def test_an_earlier_send_from_the_same_line_hides_no_array():
    def far(value):
        return functools.reduce(lambda inner, _: [inner], range(8), value)

    for is_alive in False, True:
        array = torch.zeros(4).numpy()
        base, _holder = array.base, far(array if is_alive else array.base)
        del array
        with pytest.raises(metatrace.Unsupported) if is_alive else contextlib.nullcontext():
            sharing.share(base)
        assert base.is_shared() != is_alive


def test_references_that_the_interpreter_holds_are_no_arrays():
    state = loaded({str(number): torch.ones(2) for number in range(4)})
    received = list(map(functools.partial(sharing.share, transport="descriptor"), [state["0"], state["1"]]))
    received += (state["2"], sharing.share(state["2"]))[1:]
    for _, tensor in state.items():
        sharing.share(tensor)
    assert [tensor.data_ptr() for tensor in received] == [tensor.data_ptr() for tensor in state.values()][:3]
    assert state["3"].is_shared()


def test_a_frozen_heap_refuses_nothing_more():
    tensors, holders = in_training()
    aliases = with_aliases(loaded(torch.ones(2, 2)))
    gc.freeze()
    try:
        for tensor in tensors[0], tensors[-1], aliases[0][0]:
            assert sharing.share(tensor).data_ptr() == tensor.data_ptr()
    finally:
        gc.unfreeze()
    del holders


def test_an_export_is_told_from_other_holders():
    weight, saved, values = torch.ones(2, requires_grad=True), torch.ones(2), torch.ones(2)
    loss = (weight * saved).sum()
    sparse = torch.sparse_csr_tensor(torch.tensor([0, 1, 2]), torch.tensor([0, 1]), values)
    loss.backward(retain_graph=True)
    for tensor, sent in (weight, weight), (saved, saved), (values, sparse), (weight.grad, weight.grad):
        capsule = torch.to_dlpack(tensor)
        assert_refused(sent, tensor)
        del capsule
        sharing.share(sent)
        assert tensor.is_shared()


def test_a_slice_of_a_storage_and_an_export_that_the_collector_cannot_see():
    tensor = torch.zeros(4)
    part = tensor.untyped_storage()[4:8]
    assert_refused(tensor, tensor)
    assert_refused(part, part)
    del part
    view = numpy.from_dlpack(tensor.detach())
    gc.freeze()
    try:
        assert_refused(tensor, tensor)
    finally:
        gc.unfreeze()
    assert view.ctypes.data == tensor.data_ptr()


def test_a_tensor_on_memory_that_has_another_owner_is_refused(tmp_path):
    array, buffer, path = numpy.zeros(4, "f4"), bytearray(16), tmp_path / "data"
    array.tofile(path)
    torch.save(torch.zeros(4), tmp_path / "saved")
    for tensor in [
        torch.from_numpy(array),
        torch.from_numpy(array[1:].reshape(3, 1)),
        torch.as_tensor(array),
        torch.from_dlpack(array),
        torch.frombuffer(buffer, dtype=torch.uint8),
        torch.frombuffer(memoryview(buffer), dtype=torch.uint8),
        torch.from_numpy(numpy.frombuffer(buffer)),
        torch.from_numpy(numpy.memmap(path, "f4", "r+")),
        torch.from_file(str(path), shared=True, size=4),
        torch.from_file(str(path), size=4),
        torch.load(tmp_path / "saved", mmap=True),
    ]:
        assert_refused(tensor, tensor)
        assert sharing.share(tensor.clone()).tolist() == tensor.tolist()


def test_a_writable_memmap_is_not_taken_for_a_private_array(tmp_path):
    numpy.arange(4.0).tofile(path := tmp_path / "data")
    mapped = numpy.memmap(path, "f8", "r+")
    for array in mapped, numpy.asarray(mapped)[1:], torch.zeros(2).share_memory_().numpy():
        with pytest.raises(metatrace.Unsupported, match=r"array\.copy\(\)"):
            sharing.pack(array)
    for array in mapped.copy(), numpy.memmap(path, "f8", "r"), numpy.memmap(path, "f8", "c"):
        received = sharing.share(array)
        assert received.tolist() == [0, 1, 2, 3] and received.flags.writeable == array.flags.writeable


def test_a_refused_send_moves_nothing_and_sends_nothing():
    exported, freed, first = torch.zeros(2), torch.zeros(2), torch.zeros(2)
    view, address = exported.numpy(), first.data_ptr()
    freed.untyped_storage().resize_(0)
    (ours, theirs), queue = multiprocessing.Pipe(), sharing.Queue()
    for bad in exported, freed, torch.ones(2, requires_grad=True) * 2, (number for number in [1]):
        for send in sharing.share, queue.put, lambda value: sharing.send(ours, value):
            with pytest.raises((metatrace.Error, TypeError)):
                send([first, bad])
    with socket.socket() as unconnected, pytest.raises(metatrace.InputError, match="Unix socket"):
        sharing.send(unconnected, first)
    assert (first.data_ptr(), first.is_shared(), first.untyped_storage().resizable()) == (address, False, True)
    assert queue.empty() and not theirs.poll() and view.ctypes.data == exported.data_ptr()


def test_an_export_that_is_made_after_sharing_sees_writes():
    tensor = sharing.share(torch.zeros(2))
    views = tensor.numpy(), numpy.from_dlpack(tensor)
    sharing.share(tensor).add_(1)
    assert [view.tolist() for view in views] == [[1, 1]] * 2


def in_training(wrap=lambda model: model, *, is_done=False):
    """The state of a model between its forward and backward passes, or after them, and what holds on to it."""
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.ReLU(), torch.nn.Linear(3, 3))
    wrapped, batch, optimizer = wrap(model), torch.randn(4, 3), torch.optim.Adam(model.parameters())
    wrapped(batch).sum().backward()
    optimizer.step()
    output = wrapped(batch)
    loss = output.exp().sum()
    if is_done:
        loss.backward()
    state = [*model.state_dict().values(), *model.parameters(), batch, output.detach()]
    state += [parameter.grad for parameter in model.parameters()]
    return state + [part for parts in optimizer.state.values() for part in parts.values()], (wrapped, loss, optimizer)


def with_aliases(tensor):
    return [tensor[0]], (tensor.detach(), tensor.data, tensor.T, tensor.unbind(), tensor.view(torch.int8))


def in_inference_mode():
    with torch.inference_mode():
        return with_aliases(torch.ones(2, 2))


ORDINARY = {
    "aliases": lambda: with_aliases(torch.ones(2, 2)),
    "inference": in_inference_mode,
    "loaded": lambda: with_aliases(loaded(torch.ones(2, 2))),
    "copied": lambda: with_aliases(copy.deepcopy(torch.ones(2, 2))),
    "temporary_array": lambda: with_aliases(torch.from_numpy(numpy.ones(8, "f4")[2:6].reshape(2, 2))),
    "temporary_buffer": lambda: ([torch.frombuffer(bytearray(8), dtype=torch.int16)], None),
    "batch": lambda: (list(torch.utils.data.DataLoader(numpy.ones((4, 2)), batch_size=2)), None),
    "after_backward": lambda: in_training(is_done=True),
    "before_backward": in_training,
    "recomputed": lambda: in_training(lambda model: lambda x: checkpoint(model, x, use_reentrant=False)),
}


@pytest.mark.parametrize("make", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_tensors_are_sent(make):
    tensors, holders = make()
    for tensor in tensors:
        values = tensor.tolist()
        received = sharing.share(tensor)
        assert (received.data_ptr(), received.tolist()) == (tensor.data_ptr(), values) and tensor.is_shared()
    del holders


def test_odd_tensors_elsewhere_do_not_disturb_a_send():
    odd = [torch.nn.UninitializedParameter(), torch.ones(2, device="meta"), torch._efficientzerotensor(2)]
    torch.vmap(lambda row: odd.append(row) or row)(torch.ones(2, 2))
    torch.func.grad(lambda row: odd.append(row) or row.sum())(torch.ones(2))
    with torch._subclasses.FakeTensorMode():
        odd += [torch.ones(2)[1:], torch.sparse_coo_tensor(torch.zeros(1, 1).long(), torch.ones(1), (2,))]
    changed = torch.ones(2, requires_grad=True) * 2
    odd += changed.unbind()
    changed.add_(1)
    weight, saved = torch.ones(2, requires_grad=True), torch.ones(2)
    odd.append(weight * saved)
    assert sharing.share(saved).data_ptr() == saved.data_ptr()


def test_a_model_under_ddp_is_sent():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        wrapped = torch.nn.parallel.DistributedDataParallel(model := torch.nn.Linear(2, 2))
        wrapped(torch.ones(1, 2)).sum().backward()
        view = numpy.from_dlpack(model.bias.detach())
        capsule = torch.to_dlpack(model.weight)
        assert_refused(model.bias, model.bias)
        assert_refused(model.weight, model.weight)
        del view, capsule
        assert sharing.share(wrapped.state_dict())["module.weight"].data_ptr() == model.weight.data_ptr()
    finally:
        torch.distributed.destroy_process_group()


def test_a_quantized_tensor_is_sent():
    tensor = torch.quantize_per_channel(torch.eye(2), torch.ones(2).double(), torch.zeros(2).long(), 0, torch.qint8)
    received = sharing.share(tensor)
    assert received.data_ptr() == tensor.data_ptr() and received.dequantize().tolist() == [[1, 0], [0, 1]]


def test_an_alias_in_a_variable_is_no_array_and_no_variable_is_kept_alive():
    tensor, bystander = loaded(torch.ones(2)), torch.ones(2)
    alias, reference = tensor.detach(), weakref.ref(bystander)
    assert sharing.share(tensor).data_ptr() == alias.data_ptr()
    del bystander
    assert reference() is None


def test_the_gradient_is_right_after_saved_tensors_have_moved():
    weight, factor = torch.full((3,), 2.0, requires_grad=True), torch.arange(3.0)
    loss = (weight.square() * factor).sum()
    sharing.share([weight, factor])
    loss.backward()
    assert weight.grad.tolist() == [0, 4, 8]
