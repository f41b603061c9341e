"""Tensors that share their memory with a NumPy array."""

from functools import partial

import numpy as np
import pytest
import torch

import metatrace


def size_of(program):
    graph = metatrace.trace(program, ())
    return graph.values[graph.outputs[0]].sizes


@pytest.mark.parametrize("length", [4, 4000])
@pytest.mark.parametrize(
    "convert",
    [
        torch.from_numpy,
        torch.as_tensor,
        torch.tensor,
        torch.asarray,
        torch.from_dlpack,
        partial(torch.frombuffer, dtype=torch.int64),
    ],
)
def test_an_array_sees_what_its_tensor_writes_and_is_put_back(convert, length):
    array = np.arange(length)

    def program():
        labels = convert(array)
        labels[labels == 2] = 7
        labels[:2].add_(3)
        return torch.ones(int(array[1]), int(array[2]), int(labels[2]))

    traced = size_of(program)
    assert (array == np.arange(length)).all()
    assert traced == program().shape


@pytest.mark.parametrize("length", [4, 4000])
def test_a_buffer_that_is_filled_again_gives_each_tensor_its_own_data(length):
    def program():
        buffer, copies = np.zeros(length, np.int64), []
        for count in 2, 3:
            buffer[:count] = 1
            copies.append(torch.from_numpy(buffer).clone())
        return torch.ones([int(copy.sum()) for copy in copies])

    assert size_of(program) == program().shape


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_tensor_whose_array_was_written_to_is_refused(dtype):
    def program():
        array = np.zeros(4, dtype)
        first = torch.from_numpy(array)[0]
        array[0] = 1
        return torch.ones(2 if first else 1)

    with pytest.raises(metatrace.Unsupported, match=r"test_numpy_arrays\.py:\d+.*with an array"):
        size_of(program)


def test_floats_that_an_array_would_get_are_an_assumption():
    graph = metatrace.trace(lambda x: torch.from_numpy(np.zeros(4)).add_(x), (torch.ones(4),))
    assert ["read the array" in assumption for assumption in graph.assumptions] == [True]


def transposed(tensor):
    tensor.t_().unsqueeze_(0)[0, 0, 1] = 9


def rebound(tensor):
    tensor.data = tensor.clone()
    tensor.add_(1)


@pytest.mark.parametrize("change", [transposed, rebound])
def test_an_array_keeps_its_layout_when_its_tensor_gets_another(change):
    def program():
        change(torch.from_numpy(array := np.arange(6).reshape(2, 3)))
        return torch.ones(array.flatten().tolist())

    assert size_of(program) == program().shape


def test_only_what_the_trace_wrote_is_put_back():
    array = np.arange(4)

    def program():
        torch.from_numpy(array).add_(100)
        array[3] = 7

    metatrace.trace(program, ())
    assert array.tolist() == [0, 1, 2, 7]


def test_a_mapped_file_is_never_written_to(tmp_path):
    np.save(path := tmp_path / "ids.npy", np.arange(4))
    seen = []

    def program():
        torch.from_numpy(np.load(path, mmap_mode="r+")[1:]).add_(100)
        seen.extend(np.load(path).tolist())

    assert metatrace.trace(program, ()).assumptions and seen == [0, 1, 2, 3]


def test_a_tensor_whose_twin_was_written_to_is_refused():
    def program():
        first, second = map(torch.from_numpy, [np.ones(3)] * 2)
        first.zero_()
        return torch.ones(2 if second[0] else 1)

    with pytest.raises(metatrace.Unsupported, match=r"written to since$"):
        size_of(program)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_an_array_that_is_read_after_a_write_without_data_is_refused(dtype):
    def fill(array, x):
        torch.from_numpy(array).copy_(x)

    def program(x):
        fill(array := np.zeros(4, dtype), x)
        return torch.ones(2 if array[0] else 1)

    with pytest.raises(metatrace.Unsupported, match=r"test_numpy_arrays\.py:\d+: line \d+ reads the array"):
        metatrace.trace(program, (torch.ones(4),))


def test_an_array_may_be_read_after_the_trace_or_the_block():
    array = np.zeros(4)
    metatrace.trace(lambda x: torch.from_numpy(array).add_(x), (torch.ones(4),))
    with metatrace.fake():
        torch.from_numpy(array).add_(torch.rand(4))
        assert array.shape == (4,)
    assert not array.any()


@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize("kind", ["numpy", "from_numpy", "bytearray"])
def test_an_array_from_before_the_trace_sees_what_its_tensor_writes(kind, is_argument):
    if kind == "numpy":
        array = (tensor := torch.ones(4, dtype=torch.uint8)).numpy()
    elif kind == "from_numpy":
        tensor = torch.from_numpy(array := np.ones(4, np.uint8))
    else:
        tensor = torch.frombuffer(array := bytearray([1] * 4), dtype=torch.uint8)

    def program(given):
        (given if is_argument else tensor)[1:].add_(2)
        return torch.ones(int(array[0]), int(array[1]))

    graph = metatrace.trace(program, (tensor if is_argument else None,))
    assert list(array) == [1] * 4
    assert graph.values[graph.outputs[0]].sizes == program(tensor).shape


def test_a_loaded_tensor_is_no_array(tmp_path):
    torch.save([torch.zeros(4), torch.zeros(4, dtype=torch.long)], tmp_path / "state.pt")
    total, ids = torch.load(tmp_path / "state.pt")
    graph = metatrace.trace(lambda x: (total.add_(1), x.add_(1)), (ids,), dynamic_shapes=({0: "n"},))
    assert not graph.assumptions and not graph.guards and not graph.data_guards


def test_the_array_of_a_traced_tensor_sees_what_that_writes():
    def program():
        counts = torch.arange(6).view(2, 3)
        whole, column = counts.numpy(), counts[:, 1].numpy()
        counts += 2
        return torch.ones(*whole[0], *column)

    assert size_of(program) == program().shape


@pytest.mark.parametrize("is_used_again", [False, True])
def test_the_array_of_a_traced_tensor_may_be_written_to(is_used_again):
    def program():
        array = (counts := torch.arange(3)).numpy()
        array[0] = 5
        first = int(array[0])
        del array
        return torch.ones(int(counts[0]) if is_used_again else first)

    if is_used_again:
        with pytest.raises(metatrace.Unsupported, match="written to since"):
            size_of(program)
    else:
        assert size_of(program) == program().shape


def test_a_tensor_dies_with_its_array():
    def program():
        torch.arange(1000).numpy().sum()
        return torch.arange(1000)

    assert metatrace.trace(program, ()).memory().peak_bytes == 8000


@pytest.mark.parametrize("make", [lambda: torch.arange(6), lambda: torch.from_numpy(np.arange(6))])
def test_the_arrays_of_one_storage_share_their_memory(make):
    def program():
        counts = make()
        part, whole = counts[1::2].numpy(), counts.numpy()
        part[0], whole[3] = 7, 8
        return torch.ones(*part, whole[1])

    assert size_of(program) == program().shape


def test_a_tensor_whose_array_was_written_to_gives_no_stale_array():
    def program():
        (labels := torch.arange(3)).numpy()[0] = 5
        return torch.ones(labels.numpy()[0])

    with pytest.raises(metatrace.Unsupported, match="written to since"):
        size_of(program)


def test_the_array_of_a_parameter_is_not_read_stale():
    array = (weight := torch.nn.Parameter(torch.ones(2))).detach().numpy()

    def program():
        weight.detach().add_(3)
        return torch.ones(int(array[0]))

    with pytest.raises(metatrace.Unsupported, match="reads the array"):
        size_of(program)
