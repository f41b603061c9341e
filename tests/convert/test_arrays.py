"""NumPy, DLPack and `__cuda_array_interface__`. C15, C16, ... are the guarantees in docs/converter.md."""

import ctypes
import inspect
import mmap
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import metatrace
from metatrace import MetaConverter, Refusal, ShapeEnv


@pytest.fixture
def convert():
    return MetaConverter()


class Exporter:
    """Shows an array through DLPack alone, and notes how it was asked."""

    def __init__(self, array, device=(1, 0)):
        self.array, self.device = array, device

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **request):
        self.request = dict(request)
        request.pop("stream", None)
        return self.array.__dlpack__(**request)


class OldExporter(Exporter):
    def __dlpack__(self, stream=None):
        self.request = {"stream": stream}
        return self.array.__dlpack__()


class OnCuda:
    def __init__(self, **fields):
        defaults = {"version": 3, "typestr": "<f4", "shape": (2, 3), "data": (4096, False), "stream": 1}
        self.__cuda_array_interface__ = defaults | fields


class Edited(Exporter):
    """Sets a field of the legacy structure, at its offset in dlpack.h for 64 bits."""

    def __init__(self, array, offset, value):
        super().__init__(array)
        self.offset, self.value = offset, value

    def __dlpack__(self):
        capsule = self.array.__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        managed = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        type(self.value).from_address(managed + self.offset).value = self.value.value
        return capsule


def address(array):
    return array.__array_interface__["data"][0]


def run_python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_neither_pytorch_nor_numpy_is_imported():
    assert run_python("""
import sys, types, metatrace
interface = {"typestr": "<i2", "shape": (0,), "data": (0, True), "version": 3}
print(metatrace.MetaConverter()(types.SimpleNamespace(__cuda_array_interface__=interface)))
print({"torch", "numpy"} & sys.modules.keys())
""") == ["<FakeTensor int16[0] cuda read_only>", "set()"]


@settings(derandomize=True, database=None, deadline=None)
@given(st.data(), arrays.array_shapes(max_dims=4), st.sampled_from("CF"), st.sampled_from("?bHiqefdFD"))
def test_numpy_views_rest_on_their_base_in_any_order(data, shape, order, dtype):
    root = np.empty(shape, dtype, order)
    indices = arrays.basic_indices(shape, min_dims=1, allow_newaxis=True)
    family = [root, *(root[index].T for index in data.draw(st.lists(indices, max_size=3)))]
    convert = MetaConverter()
    fakes = {at: convert(family[at]) for at in data.draw(st.permutations(range(len(family))))}
    for at, array in enumerate(family):
        fake = fakes[at]
        assert (fake.dtype, fake.device, fake.sizes) == (array.dtype.name, "cpu", array.shape)
        assert tuple(stride * fake.itemsize for stride in fake.strides) == array.strides
        assert fake.offset * fake.itemsize == address(array) - address(root)
        assert fake.storage is fakes[0].storage and fake.storage.nbytes == root.nbytes
        assert fake.base is (fakes[0] if at else None)
        assert convert(array) is fake


def test_numpy_arrays_are_not_kept_alive_and_their_addresses_revive_nothing(convert):
    fakes = []
    for _ in range(200):
        array = np.zeros(4)
        fakes.append(convert(array[1:]))
        source = weakref.ref(array)
        del array
        assert source() is None
    assert len({fake.storage for fake in fakes}) == 200


def test_numpy_arrays_on_borrowed_memory_are_linked_by_overlap(convert):
    memory = bytearray(32)
    first = convert(np.frombuffer(memory, np.float32, offset=8))
    second = convert(np.frombuffer(memory, np.int16))
    assert first.storage is second.storage and (first.offset, second.offset) == (2, 0)
    window = np.lib.stride_tricks.sliding_window_view(np.frombuffer(memory, np.float32), 3)
    assert convert(window).storage is first.storage
    assert repr(convert(window)) == "<FakeTensor float32[6, 3] strides=[1, 1] read_only>"


def test_numpy_arrays_without_a_counterpart_are_refused(convert):
    records = np.zeros(3, "i4,f4")
    for array in (records, np.zeros(2, ">f4"), np.zeros(2, object), np.array(["a"]), np.zeros(2, "M8[s]")):
        assert "there is no dtype" in convert(array).reason
    assert "no whole number" in convert(np.zeros(3, "i1,f4")["f1"]).reason
    assert repr(convert(records["f1"])) == "<FakeTensor float32[3] strides=[2]>"


def test_numpy_sizes_can_be_symbolic():
    fake = MetaConverter(ShapeEnv())(np.zeros((2, 3), order="F"))
    assert repr(fake) == "<FakeTensor float64[s0, s1] strides=[1, s0]>"


@pytest.mark.parametrize("exporter", [Exporter, OldExporter])
def test_c15_dlpack_gives_the_layout_and_no_base(convert, exporter):
    source = exporter(np.zeros((4, 6), np.int16)[::2, ::-3])
    fake = convert(source)
    assert repr(fake) == "<FakeTensor int16[2, 2] strides=[12, -3] offset=3>"
    assert fake.is_sharing_inferred and convert(source) is fake
    assert source.request.get("stream") is None


def test_c15_dlpack_marks_and_refusals(convert):
    assert convert(Exporter(np.broadcast_to(np.zeros(1), 3))).is_read_only
    assert convert(Exporter(torch.zeros(2, dtype=torch.bfloat16))).dtype == "bfloat16"
    assert "it cannot be exported" in convert(Exporter(np.zeros(2, ">f4"))).reason


def test_c2_dlpack_with_too_many_dimensions_is_refused(convert):
    assert convert(Exporter(torch.zeros([1] * 64))).sizes == (1,) * 64
    assert convert(Exporter(torch.zeros([1] * 65))) == Refusal("it has more than 64 dimensions")


def test_c15_an_array_on_no_single_device_is_refused(convert):
    class Sharded(Exporter):
        def __dlpack_device__(self):
            raise BufferError("it is sharded")

    assert convert(Sharded(None)) == Refusal("it cannot be exported: it is sharded")


@pytest.mark.parametrize("capsule", [None, "dltensor"])
def test_c15_an_export_that_is_no_capsule_is_an_error(convert, capsule):
    source = Exporter(None)
    source.__dlpack__ = lambda **request: capsule
    with pytest.raises(metatrace.InputError, match="returned no unused DLPack capsule"):
        convert(source)


def test_c15_the_cuda_array_interface(convert):
    assert repr(convert(OnCuda())) == "<FakeTensor float32[2, 3] cuda>"
    assert convert(OnCuda(strides=(4, 8))).strides == (1, 2)
    assert convert(OnCuda(shape=(0, 3), data=(0, False))).storage.nbytes == 0
    assert convert(OnCuda(mask=OnCuda())) == Refusal("it has a mask")


@pytest.mark.parametrize(
    "fields",
    [
        {"data": None},
        {"data": (1, 2, 3)},
        {"data": (-1, False)},
        {"data": (2**64 - 4, False)},
        {"shape": (-1,)},
        {"shape": (2**70,)},
        {"shape": (2**40, 2**40)},
        {"shape": "23"},
        {"strides": (4,)},
        {"typestr": 4},
    ],
)
def test_c15_a_malformed_interface_is_an_error(convert, fields):
    with pytest.raises(metatrace.InputError):
        convert(OnCuda(**fields))
    assert convert.hits == convert.misses == 0


def test_c16_a_pytorch_tensor_keeps_what_its_dlpack_export_loses(convert):
    tensor = torch.zeros(8)[2:4]
    own, exported = convert(tensor), convert(Exporter(tensor))
    assert (own.offset, own.storage.nbytes, own.is_sharing_inferred) == (2, 32, False)
    assert (exported.offset, exported.storage.nbytes, exported.is_sharing_inferred) == (0, 8, True)


def test_c17_overlap_links_and_a_moved_fake_keeps_its_hash(convert):
    array = np.zeros(10)
    high, low = convert(Exporter(array[6:])), convert(Exporter(array[:4]))
    assert high.storage is not low.storage
    names = {high: "high"}
    middle = convert(Exporter(array[3:7]))
    assert high.storage is low.storage is middle.storage
    assert (low.offset, middle.offset, high.offset) == (0, 3, 6)
    assert names[high] == "high"


def test_c17_the_memory_is_held_while_both_the_fake_and_the_converter_live():
    for survivor in (0, 1):
        array = np.zeros(4)
        source, convert = weakref.ref(array), MetaConverter()
        holders = [convert, convert(Exporter(array))]
        del array, convert
        assert source() is not None
        del holders[1 - survivor]
        assert source() is None


def test_c17_an_export_without_a_deleter_is_held_by_its_producer(convert):
    source = Edited(np.zeros(4), 56, ctypes.c_void_p(None))
    producer, fake = weakref.ref(source), convert(source)
    del source
    assert producer() is not None
    del fake
    assert producer() is None


def test_c18_a_producer_that_takes_no_stream_is_refused_and_not_asked_to_wait(convert):
    class Streamless(Exporter):
        def __dlpack__(self, stream=None, **request):
            raise RuntimeError("no streams" if stream else "broken")

    assert convert(Streamless(None, device=(2, 0))).reason.endswith("without waiting for its device: no streams")
    with pytest.raises(RuntimeError, match="broken"):
        convert(Streamless(None))


@pytest.mark.parametrize(("device", "default_stream"), [(2, 1), (10, 0)])
def test_c18_jax_is_given_a_stream_that_exists(convert, device, default_stream):
    source = type("ArrayImpl", (Exporter,), {"__module__": "jaxlib._jax"})(np.zeros(2), device=(device, 0))
    assert convert(source) and source.request["stream"] == default_stream


def test_c18_a_device_is_asked_for_no_copy_and_no_synchronisation(convert):
    new, old = Exporter(np.zeros(2), device=(2, 0)), OldExporter(np.zeros(2), device=(2, 0))
    assert convert(new) and convert(old)
    assert (new.request["stream"], new.request["copy"], old.request["stream"]) == (-1, False, -1)


def test_c18_memory_that_cannot_be_read_converts(convert):
    pages = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), np.float32)
    tensor = torch.from_numpy(pages)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address(pages)), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    sources = [tensor[:6], pages[:6], Exporter(pages[:6]), OnCuda(shape=(6,), data=(address(pages), False))]
    sizes = [convert(source).sizes for source in sources]
    del pages, tensor, sources  # A failure's report would print them.
    assert sizes == [(6,)] * 4


@pytest.fixture
def double(bin_dir):
    library = bin_dir.parent / "tests/cuda/double/libcuda.so.1"
    if not library.exists() or b"libasan" in library.read_bytes():
        pytest.skip("the driver's double is not built, or is built with sanitizers")
    return library


def test_c18_the_driver_is_asked_only_where_a_pointer_is(double):
    code = """
import ctypes, sys, types, metatrace
driver = ctypes.CDLL(sys.argv[1])
driver.doubleCalls.restype = ctypes.c_char_p
HOST, DEVICE = 1, 2
for start, memory in ((4096, DEVICE), (8192, HOST)):
    driver.doubleAllocate(ctypes.c_void_p(start), ctypes.c_size_t(4096), 1, memory, False)
convert = metatrace.MetaConverter()
interfaces = [{"typestr": "<f4", "shape": (4,), "data": (at, False), "stream": 7} for at in (4096, 4112, 8192)]
fakes = [convert(types.SimpleNamespace(__cuda_array_interface__=interface)) for interface in interfaces]
print(*(fake.device for fake in fakes), fakes[0].storage is fakes[1].storage)
print(*sorted(set(driver.doubleCalls().decode().split())))
"""
    assert run_python(code, double) == ["cuda:1 cuda:1 cpu False", "cuInit cuPointerGetAttributes"]


def test_c15_managed_memory_is_on_the_device_that_the_driver_names(double):
    code = f"""
import ctypes, sys, metatrace, numpy
{inspect.getsource(Exporter)}
{inspect.getsource(Edited)}
array, DEVICE, MANAGED = numpy.zeros(4), 2, 13
ctypes.CDLL(sys.argv[1]).doubleAllocate(ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(32), 3, DEVICE, True)
print(metatrace.MetaConverter()(Edited(array, 8, ctypes.c_int32(MANAGED))).device)
"""
    assert run_python(code, double) == ["cuda:3"]
