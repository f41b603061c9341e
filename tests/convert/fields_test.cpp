// What a conversion keeps, refuses and counts. C1, C2, ... are the guarantees in docs/converter.md.

#include "metatrace/tensor/modes.h"
#include "toy_runtime.h"

namespace metatrace::test {
namespace {

using Change = void (*)(RealTensor&);

RealTensor changed(Change change) {
  RealTensor real = describe(dense({2, 3}));
  change(real);
  return real;
}

std::shared_ptr<const RealTensor> link(Change change) { return std::make_shared<RealTensor>(changed(change)); }

TEST_CASE("C1: hits and misses count the tensors asked for, remembered or not") {
  MetaConverter converter;
  CHECK(!converter.tally().isSuccessful());
  const Toy row = view(dense({2, 3}), {3}, {1});
  row->grad = dense({3});
  const Fake first = convert(converter, row);
  convert(converter, row);
  CHECK(converter.tally().hits == 2);
  CHECK(converter.tally().isSuccessful());
  CHECK(!converter(changed([](RealTensor& real) { real.dtype = DType::QInt8; })));
  CHECK(converter.tally().hits == 2);
  CHECK(converter.tally().misses == 1);
  CHECK(!converter.tally().isSuccessful());
}

TEST_CASE("C2: a refusal says why") {
  const struct {
    std::string refusal;
    Change change;
  } cases[] = {
      {"it is quantized", [](RealTensor& real) { real.dtype = DType::QUInt4x2; }},
      {"it is quantized", [](RealTensor& real) { real.grad = link([](RealTensor& g) { g.dtype = DType::QInt32; }); }},
      {"it has more than 64 dimensions", [](RealTensor& real) { real.sizes = real.strides = Ints(65, 1); }},
      {"it is a strided nested tensor", [](RealTensor& real) { real.isNested = true; }},
      {"it is a view of a sparse tensor",
       [](RealTensor& real) { real.base = link([](RealTensor& base) { base.traits.layout = Layout::SparseCoo; }); }},
      {"it is linked to more than 256 tensors, or to itself",
       [](RealTensor& real) {
         for (int i = 0; i < 256; ++i) real.grad = std::make_shared<RealTensor>(real);
       }},
  };
  for (const auto& c : cases) {
    MetaConverter converter;
    const Conversion conversion = converter(changed(c.change));
    CHECK(!conversion);
    CHECK(conversion.refusal == c.refusal);
    CHECK(converter.entries().tensors == 0);
  }
}

TEST_CASE("a malformed description is an error, and is not counted") {
  const Change changes[] = {
      [](RealTensor& real) { real.sizes[0] = -1; },
      [](RealTensor& real) { real.strides.pop_back(); },
      [](RealTensor& real) { real.offset = -1; },
      [](RealTensor& real) { real.storage.nbytes = -1; },
      [](RealTensor& real) { real.storage.address = UINTPTR_MAX - 1; },
      [](RealTensor& real) { real.traits = {.layout = Layout::Jagged, .ragged = {.dim = 2}}; },
      [](RealTensor& real) {
        real.inner.push_back({"values", nullptr});
      },
      [](RealTensor& real) { real.base = link([](RealTensor& base) { base.base = link([](RealTensor&) {}); }); },
  };
  MetaConverter converter;
  for (const Change change : changes) CHECK_THROWS_AS(converter(changed(change)), InputError);
  CHECK_THROWS_AS(converter(describe(dense({2})), {.dynamicDims = Ints{1}}), InputError);
  CHECK(converter.tally().hits + converter.tally().misses == 0);
}

TEST_CASE("C3, C4: each field is kept, and a difference in it is named with both values") {
  const struct {
    std::string field, real, fake;
    Change change;
  } cases[] = {
      {"dtype", "int32", "float32", [](RealTensor& real) { real.dtype = DType::Int32; }},
      {"device", "cuda:1", "cpu",
       [](RealTensor& real) {
         real.device = {DeviceType::Cuda, 1};
       }},
      {"layout", "sparse_csr", "strided", [](RealTensor& real) { real.traits.layout = Layout::SparseCsr; }},
      {"sizes", "[2, 1]", "[2, 3]", [](RealTensor& real) { real.sizes[1] = 1; }},
      {"strides", "[0, 1]", "[3, 1]", [](RealTensor& real) { real.strides[0] = 0; }},
      {"strides", "[1, 1]", "[3, 1]", [](RealTensor& real) { real.strides[0] = 1; }},
      {"offset", "7", "0", [](RealTensor& real) { real.offset = 7; }},
      {"requires_grad", "true", "false", [](RealTensor& real) { real.requiresGrad = true; }},
      {"is_conj", "true", "false", [](RealTensor& real) { real.isConj = true; }},
      {"is_neg", "true", "false", [](RealTensor& real) { real.isNeg = true; }},
      {"is_leaf", "false", "true", [](RealTensor& real) { real.traits.isLeaf = false; }},
      {"is_inference", "true", "false", [](RealTensor& real) { real.traits.isInference = true; }},
      {"is_parameter", "true", "false", [](RealTensor& real) { real.traits.isParameter = true; }},
      {"is_buffer", "true", "false", [](RealTensor& real) { real.traits.isBuffer = true; }},
      {"is_persistent", "true", "false", [](RealTensor& real) { real.traits.isPersistent = true; }},
      {"is_read_only", "true", "false", [](RealTensor& real) { real.traits.isReadOnly = true; }},
      {"is_copy", "true", "false", [](RealTensor& real) { real.traits.isCopy = true; }},
      {"is_view", "true", "false", [](RealTensor& real) { real.base = link([](RealTensor&) {}); }},
      {"has_grad", "true", "false", [](RealTensor& real) { real.grad = link([](RealTensor&) {}); }},
      {"inner", "[a]", "[]",
       [](RealTensor& real) {
         real.inner.push_back({"a", link([](RealTensor&) {})});
       }},
  };
  for (const std::optional<ShapeEnv>& env : {std::optional<ShapeEnv>(), std::optional(ShapeEnv())}) {
    MetaConverter converter(env);
    const Fake plain = convert(converter, dense({2, 3}));
    for (const auto& c : cases) {
      CAPTURE(c.field);
      const RealTensor real = changed(c.change);
      convert(converter, real);
      CHECK(toString(firstDifference(real, *plain).value()) == toString(Difference{c.field, c.real, c.fake}));
      const bool isGeometry = c.field == "sizes" || c.field == "strides" || c.field == "offset";
      CHECK(firstDifference(real, *plain, {.skipGeometry = true}).has_value() != isGeometry);
    }
  }
}

TEST_CASE("C4: the comparison goes through bases and gradients") {
  MetaConverter converter;
  const Toy row = view(dense({2, 3}), {3}, {1});
  row->base->grad = dense({2, 3});
  const Fake fake = convert(converter, row);
  row->base->grad->fields.dtype = DType::Float16;
  CHECK(toString(firstDifference(describe(row), *fake).value()) ==
        "_base.grad.dtype is float16 in the real tensor and float32 in the fake");
}

TEST_CASE("C7: a view is rebuilt on its base's fake, whatever the modes, which stay as they were") {
  const ModeScope noGrad({.isGradEnabled = false});
  MetaConverter converter;
  const Toy row = view(dense({2, 3}), {3}, {1}, 3);
  row->fields.requiresGrad = row->base->fields.requiresGrad = true;
  row->fields.traits = {.isLeaf = false, .viewKind = ViewKind::MultiOutput};
  const Fake fake = convert(converter, row);
  const Fake base = convert(converter, row->base);
  CHECK(fake->viewOf == base);
  CHECK(fake->base().isSameAs(*base));
  CHECK(toString(fake->traits.viewKind) == "multi_output");
  CHECK(base->storage()->version() == 0);
  fake->storage()->noteWrite();
  CHECK(base->storage()->version() == 1);

  row->fields.traits.viewKind = ViewKind::NoGrad;
  CHECK(firstDifference(describe(row), *fake).value().field == "view_kind");
  row->fields.offset = -1;
  CHECK_THROWS_AS(converter(describe(row)), InputError);
  CHECK(!currentModes().isGradEnabled);
}

TEST_CASE("C8: a view of another dtype counts its offset in its own elements") {
  MetaConverter converter;
  const Toy bytes = view(dense({4}), {8}, {1}, 8);
  bytes->fields.dtype = DType::UInt8;
  const Fake fake = convert(converter, bytes);
  CHECK(geometryOf(fake) == "[8] [1] 8");
  CHECK(toString(fake->dtype()) == "uint8");
  CHECK(toString(fake->base().dtype()) == "float32");
  CHECK(fake->sharesStorageWith(fake->base()));
}

TEST_CASE("C9: a view's leafness and need of a gradient are its own") {
  const struct { bool baseNeedsGrad, isLeaf; } cases[] = {{false, true}, {true, false}, {false, false}};
  for (const auto& c : cases) {
    MetaConverter converter;
    const Toy row = view(dense({2, 3}), {3}, {1});
    row->base->fields.requiresGrad = c.baseNeedsGrad;
    row->fields.requiresGrad = true;
    row->fields.traits.isLeaf = c.isLeaf;
    const Fake fake = convert(converter, row);
    CHECK(fake->requiresGrad());
    CHECK(fake->traits.isLeaf == c.isLeaf);
    CHECK(fake->base().requiresGrad() == c.baseNeedsGrad);
  }
}

TEST_CASE("C11: sparse and MKL-DNN tensors stay out of the storage table") {
  MetaConverter converter{ShapeEnv()};
  const Toy blocks = dense({4, 6, 5});
  blocks->fields.traits = {.layout = Layout::SparseBsr, .sparse = {2, 1, false, {2, 3}, DType::Int32}};
  const Fake sparse = convert(converter, blocks);
  CHECK(geometryOf(sparse) == "[4, 6, 5] [0, 0, 0] 0");
  CHECK(sparse->storage()->nbytes().isSameAs(0));

  const struct {
    std::string field;
    SparseTraits traits;
  } others[] = {{"sparse_dim", {3, 1, false, {2, 3}, DType::Int32}},
                {"dense_dim", {2, 0, false, {2, 3}, DType::Int32}},
                {"is_coalesced", {2, 1, true, {2, 3}, DType::Int32}},
                {"block_size", {2, 1, false, {2, 2}, DType::Int32}},
                {"index_dtype", {2, 1, false, {2, 3}, DType::Int64}}};
  for (const auto& other : others) {
    blocks->fields.traits.sparse = other.traits;
    CHECK(firstDifference(describe(blocks), *sparse).value().field == other.field);
  }

  const Toy opaque = alias(blocks, {2, 3}, {1, 0});
  opaque->fields.traits.layout = Layout::Mkldnn;
  const Fake strided = convert(converter, opaque);
  CHECK(strided->traits.layout == Layout::Strided);
  CHECK(geometryOf(strided) == "[s0, s1] [s1, 1] 0");
  CHECK(converter.entries().storages == 0);
}

TEST_CASE("C14: a hook wraps each new fake, as a leaf") {
  struct Numbered : FakeTensor {
    int number;
  };
  int made = 0;
  MetaConverter converter(std::nullopt, [&](FakeTensor&& leaf) {
    CHECK(leaf.traits.isLeaf);
    return std::make_shared<Numbered>(Numbered{std::move(leaf), made++});
  });
  const Toy row = view(dense({2, 3}), {3}, {1});
  row->fields.traits.isLeaf = false;
  row->grad = dense({3});
  const Fake fake = convert(converter, row);
  CHECK(convert(converter, row) == fake);
  CHECK(made == 3);
  CHECK(!fake->traits.isLeaf);
  CHECK(static_cast<const Numbered&>(*fake->viewOf).number == 0);
  CHECK(static_cast<const Numbered&>(*fake).number == 1);
}

TEST_CASE("C14: a hook must return its fake, as a leaf") {
  MetaConverter withHistory(std::nullopt, [](FakeTensor&& leaf) {
    leaf.traits.isLeaf = false;
    return std::make_shared<FakeTensor>(std::move(leaf));
  });
  CHECK_THROWS_WITH_AS(withHistory(describe(dense({2}))), "the hook must return a leaf", InputError);
  CHECK(withHistory.entries().tensors == 0);
  MetaConverter withNothing(std::nullopt, [](FakeTensor&&) { return nullptr; });
  CHECK_THROWS_AS(withNothing(describe(dense({2}))), InputError);
}

TEST_CASE("C14: a wrapper converts through its inner tensors, and keeps its sizes and context") {
  MetaConverter converter;
  const Toy shard = dense({2, 3});
  RealTensor wrapper = describe(dense({8, 3}));
  wrapper.inner.push_back({"local", std::make_shared<RealTensor>(describe(shard))});
  wrapper.context = std::make_shared<int>(4);
  const Fake fake = convert(converter, wrapper);
  CHECK(toString(*fake) == "float32[8, 3]");
  CHECK(fake->inner.at(0).tensor == convert(converter, shard));
  CHECK(fake->context == wrapper.context);
  shard->fields.sizes[0] = 1;
  wrapper.inner[0].tensor = std::make_shared<RealTensor>(describe(shard));
  CHECK(firstDifference(wrapper, *fake).value().field == "local.sizes");
  CHECK(convert(converter, wrapper) != fake);
}

}  // namespace
}  // namespace metatrace::test
