"""One PyTorch tensor of each kind. C1, C2, ... are the guarantees in docs/converter.md."""

import contextlib
import subprocess
import sys
import warnings
import weakref

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv as TorchShapeEnv
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import metatrace
from metatrace import MetaConverter, Refusal, ShapeEnv, first_difference


@pytest.fixture
def convert():
    return MetaConverter()


def geometry(fake):
    return str((fake.sizes, fake.strides, fake.offset))


def jagged(*lengths):
    return torch.nested.nested_tensor([torch.zeros(length, 3) for length in lengths], layout=torch.jagged)


class Imitation:
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return NotImplemented


class AttributeDict(dict):
    __getattr__ = dict.__getitem__


def test_c1_tensors_are_counted_and_other_values_come_back(convert):
    for value in (3, None, "text", [torch.zeros(1)], torch.Tensor, torch.float32, AttributeDict()):
        assert convert(value) is value
    assert (convert.hits, convert.misses, convert.is_successful) == (0, 0, False)

    row = torch.zeros(2, 3)[0]
    row.grad = torch.zeros(3)
    fake = convert(row)
    assert isinstance(fake, metatrace.MetaTensor)
    assert convert(row) is fake and convert(fake) is fake
    assert (convert.hits, convert.misses, convert.is_successful) == (3, 0, True)

    assert convert(Imitation()) == Refusal("it only imitates a tensor")
    assert not convert.is_successful
    assert repr(convert) == "<MetaConverter with fixed sizes, hits=3 misses=1>"


def ring_of_gradients():
    tensor = torch.zeros(2)
    tensor.grad = tensor[:]
    return tensor


def on_lazy_device():
    return torch.Tensor._make_wrapper_subclass(TwoTensor, (2,), device="lazy")


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: torch.zeros(2, dtype=torch.uint8).view(torch.quint8), "it is quantized"),
        (lambda: torch.nested.nested_tensor([torch.zeros(1), torch.zeros(2)]), "it is a strided nested tensor"),
        (lambda: torch.eye(2).to_sparse().values(), "it is a view of a sparse tensor"),
        (on_lazy_device, "its device is lazy"),
        (torch.nn.UninitializedParameter, "it is not initialized yet"),
        (lambda: torch.zeros([1] * 65), "it has more than 64 dimensions"),
        (lambda: torch.fx.Proxy(torch.fx.Graph().placeholder("x")), "it only imitates a tensor"),
        (ring_of_gradients, "nested more than 16 deep"),
    ],
)
def test_c2_a_refusal_is_false_and_says_why(convert, make, reason):
    refusal = convert(make())
    assert not refusal and reason in refusal.reason
    assert (convert.hits, convert.misses) == (0, 1)


def test_c2_functional_and_transformed_tensors_keep_their_aliases(convert):
    seen = []

    def look(tensor):
        whole, row = convert(tensor), convert(tensor[1])
        assert row.storage is whole.storage
        assert (whole.sizes, row.strides, row.offset) == (tensor.shape, tensor[1].stride(), tensor[1].storage_offset())
        seen.append(whole.sizes)
        return tensor.sum()

    look(torch._to_functional_tensor(torch.zeros(2, 3, 4)))
    for transform in (torch.func.functionalize, torch.func.grad, torch.vmap):
        transform(look)(torch.zeros(2, 3, 4))
    assert seen == [(2, 3, 4), (2, 3, 4), (2, 3, 4), (3, 4)]


def in_inference_mode():
    with torch.inference_mode():
        return torch.zeros(2)


@pytest.mark.parametrize(
    ("make", "shown"),
    [
        (lambda: torch.zeros((), dtype=torch.bfloat16), "bfloat16[]"),
        (lambda: torch.zeros(2, 3, device="meta"), "float32[2, 3] meta"),
        (lambda: torch.zeros(3).expand(2, 3), "float32[2, 3] strides=[0, 1] view"),
        (lambda: torch.zeros(5)[1:].unfold(0, 2, 1), "float32[3, 2] strides=[1, 1] offset=1 view"),
        (lambda: torch.zeros(2, dtype=torch.cfloat).conj(), "complex64[2] view conj"),
        (lambda: torch.zeros(2, dtype=torch.cfloat).conj().imag, "float32[2] strides=[2] offset=1 view neg"),
        (lambda: torch.nn.Parameter(torch.zeros(2)), "float32[2] requires_grad parameter"),
        (lambda: torch.nn.Buffer(torch.zeros(2)), "float32[2] buffer"),
        (lambda: torch.zeros(2, requires_grad=True) + 1, "float32[2] requires_grad non_leaf"),
        (in_inference_mode, "float32[2] inference"),
        (lambda: torch.eye(2).to_sparse(), "float32[2, 2] sparse_coo"),
        (lambda: torch.zeros(2).as_subclass(type("Tagged", (torch.Tensor,), {})), "float32[2] view"),
    ],
)
def test_c3_the_repr_shows_what_was_kept(convert, make, shown):
    tensor = make()
    assert repr(convert(tensor)) == f"<FakeTensor {shown}>"
    assert first_difference(tensor, convert(tensor)) is None


def test_c3_every_dtype_is_kept_or_refused_by_name(convert):
    for dtype in {value for value in vars(torch).values() if isinstance(value, torch.dtype)}:
        name = str(dtype).removeprefix("torch.")
        fake = convert(torch.zeros(16, dtype=torch.uint8).view(dtype))
        if fake:
            assert (fake.dtype, fake.itemsize) == (name, dtype.itemsize)
        else:
            assert fake.reason == ("it is quantized" if name.startswith("q") else f"its dtype is {name}")
    assert convert.hits >= 40


def test_c3_marks_are_kept_on_subclasses_and_buffers(convert):
    assert convert(torch.nn.Parameter(TwoTensor(torch.zeros(2), torch.zeros(2)))).is_parameter
    for persistent in (False, True):
        assert convert(torch.nn.Buffer(torch.zeros(2), persistent=persistent)).is_persistent is persistent


def test_c4_a_difference_names_the_field_and_both_values(convert):
    base = torch.zeros(2, 3)
    base.grad = torch.zeros(2, 3)
    fake = convert(base[0])
    assert first_difference(base[1], fake) == "offset is 3 in the real tensor and 0 in the fake"
    assert first_difference(base[1], fake, skip_geometry=True) is None
    base.grad.requires_grad_()
    assert (
        first_difference(base[0], fake) == "_base.grad.requires_grad is true in the real tensor and false in the fake"
    )
    with pytest.raises(TypeError, match="not int"):
        first_difference(3, fake)


def test_c4_a_view_that_cannot_say_is_no_leaf_and_no_probe_warns(convert):
    base = torch.zeros(3, requires_grad=True).clone()
    stale = base.unbind()[0]
    base.add_(1)
    with pytest.raises(RuntimeError, match="modified inplace"):
        _ = stale.is_leaf
    with warnings.catch_warnings(action="error"):
        assert not convert(stale).is_leaf
        assert convert(base).grad is None
    base.grad = torch.zeros(3)
    assert convert(base).grad is convert(base.grad)


def test_c4_a_view_whose_history_ends_when_it_is_asked_for_passes_the_comparison(convert):
    base = torch.zeros(2, dtype=torch.cfloat)
    view = base[:].requires_grad_().conj()
    base.add_(1)
    assert first_difference(view, convert(view)) is None


def test_c5_a_fake_is_remembered_until_the_metadata_changes(convert):
    parameter = torch.nn.Parameter(torch.zeros(2, 3))
    fake = convert(parameter)
    parameter.sum().backward()
    assert convert(parameter) is fake and fake.grad is convert(parameter.grad)
    with torch.no_grad():
        parameter.t_()
    assert convert(parameter).sizes == (3, 2) and fake.sizes == (2, 3)
    assert convert(parameter).storage is fake.storage
    parameter.data = torch.zeros(2, 3).t()
    assert convert(parameter).storage is not fake.storage


def test_c6_a_storage_has_its_real_size_even_when_freed(convert):
    alias = torch.zeros(10)[4:6].detach()
    fake = convert(alias)
    assert (fake.base, fake.offset, fake.storage.nbytes) == (None, 4, 40)
    alias.untyped_storage().resize_(0)
    assert convert(alias).storage.nbytes == 0


def test_c7_how_a_view_was_made_is_kept_in_any_mode(convert):
    class Alias(torch.autograd.Function):
        @staticmethod
        def forward(context, tensor):
            return tensor[:]

    base = torch.zeros(2, requires_grad=True)
    views = {"default": base[:], "multi_output": base.unbind()[0], "in_custom_function": Alias.apply(base)}
    with torch.no_grad():
        views["no_grad"] = base[:]
    with torch.inference_mode():
        views["inference"] = base[:]
        fakes = {kind: convert(view) for kind, view in views.items()}
        assert torch.is_inference_mode_enabled()
    for kind, fake in fakes.items():
        assert fake.view_kind == kind and fake.base is convert(base)
        assert (fake.is_leaf, fake.is_inference) == (views[kind].is_leaf, False)
    assert convert(base).view_kind is None


def test_c8_an_offset_counts_the_views_own_elements(convert):
    fake = convert(torch.view_as_real(torch.zeros(4, dtype=torch.cdouble)[1:]))
    assert (fake.dtype, fake.offset, fake.base.dtype) == ("float64", 2, "complex128")


def test_c8_a_view_needs_no_operator_that_would_make_it_from_its_base(convert):
    pairs = convert(torch.view_as_complex(torch.zeros(6).view(3, 2)))
    assert (pairs.dtype, pairs.sizes, pairs.base.dtype, pairs.base.sizes) == ("complex64", (3,), "float32", (6,))
    parts = convert(torch.zeros(3, dtype=torch.cfloat).conj().detach().imag)
    assert (parts.neg, parts.strides, parts.offset, parts.base.conj) == (True, (2,), 1, True)


def test_c9_a_view_may_need_a_gradient_that_its_base_does_not(convert):
    leaf = torch.zeros(4)[1:].requires_grad_()
    fakes = convert(leaf), convert(leaf[1:])
    assert [(fake.requires_grad, fake.is_leaf, fake.base.requires_grad) for fake in fakes] == [
        (True, True, False),
        (True, False, False),
    ]


def test_c10_neither_side_keeps_the_other_alive(convert):
    tensor = torch.zeros(4)[1:]
    sources = [weakref.ref(source) for source in (tensor, tensor._base, tensor.untyped_storage())]
    dropped = weakref.ref(convert(tensor))
    assert dropped() is None
    fake = convert(tensor)
    del tensor
    assert [source() for source in sources] == [None] * 3
    assert fake.base.sizes == (4,)


def test_c10_a_reused_address_revives_nothing(convert):
    addresses, fakes = set(), []
    for _ in range(500):
        tensor = torch.zeros(2)
        addresses.add(id(tensor))
        fakes.append(convert(tensor))
    assert len(addresses) < 500
    assert len({fake.storage for fake in fakes}) == 500


MILLION_CONVERSIONS = """
import gc, metatrace, torch
convert = metatrace.MetaConverter()
for count in (10_000, 1_000_000):
    for _ in range(count):
        convert(torch.empty(1))
    gc.collect()
    with open("/proc/self/statm") as file:
        print(file.read().split()[1])
print(convert.hits)
"""


def test_c10_a_million_conversions_leave_memory_flat():
    """In a process of its own, since what other tests left on the heap moves the count of resident pages."""
    done = subprocess.run([sys.executable, "-c", MILLION_CONVERSIONS], capture_output=True, check=True)
    settled, pages, hits = map(int, done.stdout.split())
    # A leak of two bytes a tensor would be 490 pages.
    assert pages - settled < 256
    assert hits == 1_010_000


@pytest.mark.parametrize("layout", ["sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc"])
def test_c11_compressed_sparse_tensors_keep_their_structure(layout):
    block = (2, 3) if "b" in layout else None
    tensor = torch.ones(2, 4, 6, 5).to_sparse(layout=getattr(torch, layout), blocksize=block, dense_dim=1)
    fake = MetaConverter(ShapeEnv())(tensor.requires_grad_())
    assert (fake.layout, fake.sizes, fake.requires_grad) == (layout, (2, 4, 6, 5), True)
    sparse = fake.sparse
    assert (sparse.sparse_dim, sparse.dense_dim, sparse.block_size, sparse.index_dtype) == (2, 1, block, "int64")


def test_c11_index_dtypes_coalescing_and_sparse_gradients(convert):
    indices = torch.tensor([0, 1], dtype=torch.int32)
    assert convert(torch.sparse_csr_tensor(indices, indices[:1], torch.ones(1))).sparse.index_dtype == "int32"
    table = torch.nn.Embedding(4, 3, sparse=True)
    table(torch.tensor([1, 1])).sum().backward()
    fake = convert(table.weight)
    assert fake.sparse is None
    assert repr(fake.grad.sparse) == "<SparseTraits sparse_dim=1 dense_dim=1 index_dtype=int64>"
    assert convert(table.weight.grad.coalesce()).sparse.is_coalesced


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no MKL-DNN")
def test_c11_an_mkldnn_tensor_becomes_strided(convert):
    assert repr(convert(torch.zeros(2, 3).to_mkldnn())) == "<FakeTensor float32[2, 3]>"


def test_c12_symbols_have_origins_and_dimensions_can_be_fixed():
    env = ShapeEnv()
    convert = MetaConverter(env)
    assert geometry(convert(torch.zeros(2, 3, 4), dynamic_dims=[0, -1])) == "((s0, 3, s1), (3*s1, s1, 1), 0)"
    assert geometry(convert(torch.zeros(9)[1::2], name="x")) == "((s3,), (s4,), s5)"
    assert [(symbol.origin, symbol.example) for symbol in env.symbols.values()] == [
        ("tensor0.size(0)", 2),
        ("tensor0.size(2)", 4),
        ("x._base.size(0)", 9),
        ("x.size(0)", 4),
        ("x.stride(0)", 2),
        ("x.storage_offset()", 1),
    ]
    assert env.guards == env.layout_guards == ()


def test_bad_arguments_are_errors_and_are_not_counted(convert):
    with pytest.raises(metatrace.InputError, match=r"float32\[2\] has no dimension 1"):
        convert(torch.zeros(2), dynamic_dims=[1])
    for dims in (["batch"], 0, [True], {0: "batch"}):
        with pytest.raises(TypeError, match="dynamic_dims must list dimensions by number"):
            convert(torch.zeros(2), dynamic_dims=dims)
    with pytest.raises(TypeError, match="name must be a string"):
        convert(torch.zeros(2), name=3)
    with pytest.raises(TypeError, match="must be a metatrace.ShapeEnv"):
        MetaConverter(TorchShapeEnv())
    assert convert.hits == convert.misses == 0


def test_c13_assumptions_about_sizes_show_as_guards():
    tensor = torch.zeros(5, 1, 5, 7, 0)
    general = MetaConverter(ShapeEnv())(tensor)
    assert (str(general.sizes), general.env.guards) == ("(s0, s1, s2, s3, s4)", ())
    special = MetaConverter(ShapeEnv(duck_sizing=True, specialize_zero_one=True))(tensor)
    assert (str(special.sizes), len(special.env.guards)) == ("(s0, 1, s0, s3, 0)", 3)


def test_c14_a_wrapper_converts_through_its_inner_tensors(convert):
    bases = {"a": torch.zeros(2, 3), "b": torch.zeros(6)}
    fake = convert(TwoTensor(bases["a"][1], bases["b"][3:]))
    assert (fake.sizes, fake.offset, fake.context.cls, list(fake.inner)) == ((3,), 3, TwoTensor, ["a", "b"])
    for name, base in bases.items():
        assert fake.inner[name].base is convert(base)


def test_c14_a_dtensor_keeps_its_outer_sizes_and_its_mesh(convert):
    from torch.distributed.tensor import DeviceMesh, DTensor, Shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
    try:
        tensor = DTensor.from_local(torch.zeros(2, 3), DeviceMesh("cpu", range(4)), [Shard(0)])
        fake = convert(tensor)
    finally:
        torch.distributed.destroy_process_group()
    assert (fake.sizes, fake.inner["_local_tensor"].sizes) == ((8, 3), (2, 3))
    assert fake.context == (DTensor, tensor.__tensor_flatten__()[1], {"device_mesh": tensor.device_mesh})


def test_c14_jagged_tensors_with_the_same_rows_share_a_size(convert):
    tensor = jagged(2, 4)
    fake, turned = convert(tensor), convert(tensor.transpose(1, 2))
    ragged = fake.sizes[1]
    assert geometry(fake) == f"((2, {ragged}, 3), (3*{ragged}, 3, 1), 0)"
    assert geometry(turned) == f"((2, 3, {ragged}), (3*{ragged}, 1, 3), 0)"
    assert fake.env.symbols[str(ragged)].depends_on_data
    assert (fake.layout, fake.inner["_values"].sizes) == ("jagged", (6, 3))
    assert str(convert(jagged(2, 4)).sizes[1]) != str(ragged)


def test_c1_pytorchs_fakes_convert_at_their_examples_without_guards(convert):
    mode = FakeTensorMode(shape_env=TorchShapeEnv())
    theirs = mode.from_tensor(torch.zeros(4, 5))
    with mode:
        row, found = theirs[1], theirs.nonzero()
    ragged = mode.from_tensor(jagged(2, 4))
    guards = len(mode.shape_env.guards)
    assert repr(convert(row)) == "<FakeTensor float32[5] offset=5 view>"
    assert convert(row).base is convert(theirs) and convert(row).storage.nbytes == 80
    assert convert(found) == Refusal("one of its sizes has no example value")
    assert convert(ragged).layout == "jagged"
    assert len(mode.shape_env.guards) == guards


@pytest.mark.parametrize("stays_in_mode", [False, True])
def test_c18_a_cuda_tensor_needs_no_device(convert, stays_in_mode):
    mode = FakeTensorMode()
    with mode:
        tensor = torch.empty(2, 3, device="cuda:1")
    with mode if stays_in_mode else contextlib.nullcontext():
        assert repr(convert(tensor)) == "<FakeTensor float32[2, 3] cuda:1>"


def test_c18_no_operator_runs(convert):
    class Forbid(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            raise AssertionError(f"{operator} ran")

    weight = torch.nn.Parameter(torch.zeros(2, 2, dtype=torch.cfloat))
    weight.grad = torch.zeros_like(weight)
    tensors = [weight.conj().imag[1], weight * 2, torch.eye(2).to_sparse(), torch.eye(2).to_sparse_csr()]
    with Forbid():
        assert all(map(convert, tensors))
