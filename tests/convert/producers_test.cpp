// DLPack, the array interface, and sharing that is inferred from addresses.

#include "metatrace/convert/array_interface.h"
#include "metatrace/convert/dlpack.h"
#include "toy_runtime.h"

#include <sys/mman.h>

#include <random>

// What a producer gets from dlpack.h.
struct DLTensor {
  void* data = nullptr;
  int32_t device[2] = {1, 0};
  int32_t ndim = 0;
  struct {
    uint8_t code = 2, bits = 32;
    uint16_t lanes = 1;
  } dtype = {};
  int64_t *shape = nullptr, *strides = nullptr;
  uint64_t byte_offset = 0;
};
struct DLManagedTensor {
  DLTensor dl_tensor;
  void* manager_ctx = nullptr;
  void (*deleter)(DLManagedTensor*) = nullptr;
};
struct DLManagedTensorVersioned {
  uint32_t version[2] = {1, 3};
  void* manager_ctx = nullptr;
  void (*deleter)(DLManagedTensorVersioned*) = nullptr;
  uint64_t flags = 0;
  DLTensor dl_tensor = {};
};

namespace metatrace::test {
namespace {

/// An export of `float32[2, 3]` in pages that cannot be read, which counts the calls of its deleter.
struct Export {
  Export() { managed.dl_tensor = {.data = pages, .ndim = 2, .shape = sizes}; }
  Export(const Export&) = delete;
  ~Export() { munmap(pages, kBytes); }

  static constexpr size_t kBytes = 1 << 16;
  void* pages = mmap(nullptr, kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int64_t sizes[2] = {2, 3};
  int deletions = 0;
  DLManagedTensorVersioned managed{.manager_ctx = &deletions,
                                   .deleter = [](auto* self) { ++*static_cast<int*>(self->manager_ctx); }};
};

RealTensor slice(uintptr_t start, int64_t count, DType dtype = DType::Float32, Device device = {}) {
  return describeArray({.pointer = start, .dtype = dtype, .sizes = {count}}, device);
}

TEST_CASE("C15, C18: a DLPack tensor converts without a look at its data") {
  Export source;
  REQUIRE(source.pages != MAP_FAILED);
  DLTensor& tensor = source.managed.dl_tensor;
  MetaConverter converter;
  CHECK(geometryOf(convert(converter, describeDLPack(&source.managed))) == "[2, 3] [3, 1] 0");

  int64_t strides[] = {-8, 2};
  tensor.strides = strides;
  tensor.byte_offset = 100;
  tensor.device[0] = 2;
  tensor.device[1] = 3;
  tensor.dtype = {.code = 4, .bits = 16};
  source.managed.flags = 3;
  const RealTensor real = describeDLPack(&source.managed);
  CHECK(real.storage.address.value() == reinterpret_cast<uintptr_t>(source.pages) + 100 - 16);
  const Fake fake = convert(converter, real);
  CHECK(toString(*fake) + " " + toString(fake->device()) == "bfloat16[2, 3] cuda:3");
  CHECK(geometryOf(fake) == "[2, 3] [-8, 2] 8");
  CHECK(fake->storage()->nbytes().isSameAs(26));
  CHECK(fake->traits.isReadOnly);
  CHECK(fake->traits.isCopy);
  CHECK(fake->isSharingInferred);
  CHECK(!fake->base());
}

TEST_CASE("C15: the device number 0 that DLPack gives managed memory is not believed") {
  Export source;
  source.managed.dl_tensor.device[0] = 13;
  CHECK(toString(describeDLPack(&source.managed).device) == "cuda");
}

TEST_CASE("C15: the legacy structure converts too") {
  Export source;
  DLManagedTensor legacy{source.managed.dl_tensor, &source.deletions,
                         [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  MetaConverter converter;
  CHECK(toString(*convert(converter, describeDLPack(&legacy))) == "float32[2, 3]");
  CHECK(source.deletions == 1);
  legacy.deleter = nullptr;
  CHECK(describeDLPack(&legacy).storage.nbytes == 24);
}

TEST_CASE("a DLPack tensor that cannot be described is still deleted, once") {
  using Managed = DLManagedTensorVersioned;
  const struct {
    bool isMalformed;
    void (*change)(Managed&);
  } cases[] = {
      {false, [](Managed& m) { m.version[0] = 2; }},
      {false, [](Managed& m) { m.dl_tensor.ndim = 65; }},
      {false, [](Managed& m) { m.dl_tensor.dtype.lanes = 4; }},
      {false, [](Managed& m) { m.dl_tensor.device[0] = 7; }},
      {false,
       [](Managed& m) {
         m.flags = 4, m.dl_tensor.dtype = {17, 4, 2};
       }},
      {true, [](Managed& m) { m.dl_tensor.device[0] = 2, m.dl_tensor.device[1] = -1; }},
      {true, [](Managed& m) { m.dl_tensor.ndim = -1; }},
      {true, [](Managed& m) { m.dl_tensor.shape = nullptr; }},
      {true, [](Managed& m) { m.dl_tensor.shape[0] = -2; }},
      {true, [](Managed& m) { m.dl_tensor.shape[0] = INT64_MAX; }},
      {true, [](Managed& m) { m.dl_tensor.byte_offset = UINT64_MAX; }},
  };
  for (const auto& c : cases) {
    Export source;
    c.change(source.managed);
    if (c.isMalformed)
      CHECK_THROWS_AS(describeDLPack(&source.managed), InputError);
    else
      CHECK_THROWS_AS(describeDLPack(&source.managed), Unsupported);
    CHECK(source.deletions == 1);
  }
  CHECK_THROWS_AS(describeDLPack(static_cast<Managed*>(nullptr)), InputError);
}

TEST_CASE("C15, C18: the array interface counts bytes, and a CUDA pointer is never followed") {
  const Export source;
  MetaConverter converter;
  ArrayInterface array{reinterpret_cast<uintptr_t>(source.pages), parseTypeString("<f8"), {2, 3}, Ints{8, 32}};
  const Fake fake = convert(converter, describeCudaArray(array));
  CHECK(toString(*fake) + " " + toString(fake->device()) == "float64[2, 3] cuda");
  CHECK(geometryOf(fake) == "[2, 3] [1, 4] 0");
  CHECK(geometryOf(convert(converter, describeCudaArray({.sizes = {2, 0, 3}}))) == "[2, 0, 3] [3, 3, 1] 0");

  array.byteStrides = Ints{8, 12};
  CHECK_THROWS_AS(describeArray(array), Unsupported);
  array.byteStrides = Ints{8};
  CHECK_THROWS_AS(describeArray(array), InputError);
  CHECK(toString(parseTypeString("|b1")) == "bool");
  CHECK(toString(parseTypeString(">u1")) == "uint8");
  for (const char* text : {">f4", "<f16", "|V8", "f4", "<", ""}) CHECK_THROWS_AS(parseTypeString(text), Unsupported);
}

TEST_CASE("C17: overlap on one device links tensors, and touching does not") {
  MetaConverter converter;
  const Fake middle = convert(converter, slice(1040, 10));
  CHECK(!convert(converter, slice(1000, 10))->sharesStorageWith(*middle));
  CHECK(!convert(converter, slice(1080, 10))->sharesStorageWith(*middle));
  CHECK(!convert(converter, slice(1040, 10, DType::Float32, {DeviceType::Cuda, 0}))->sharesStorageWith(*middle));
  CHECK(!convert(converter, slice(1044, 0))->sharesStorageWith(*middle));
  const Fake inside = convert(converter, slice(1076, 2, DType::Int16));
  CHECK(inside->sharesStorageWith(*middle));
  CHECK(geometryOf(inside) == "[2] [1] 18");
}

TEST_CASE("C17: a storage starts where every tensor on it has a whole offset") {
  MetaConverter converter;
  const Fake floats = convert(converter, slice(1004, 2));
  const Fake bytes = convert(converter, slice(1001, 8, DType::UInt8));
  CHECK(geometryOf(floats) == "[2] [1] 1");
  CHECK(geometryOf(bytes) == "[8] [1] 1");
  CHECK(converter(slice(1006, 1)).refusal ==
        "it overlaps another tensor at a distance that is no whole number of elements");
  CHECK(floats->storage()->nbytes().isSameAs(12));
}

TEST_CASE("C17: a buffer that the producer vouches for links disjoint slices, while it lives") {
  MetaConverter converter;
  auto buffer = std::make_shared<int>();
  auto inBuffer = [&](uintptr_t start) {
    RealTensor real = slice(start, 2);
    CHECK(placeInBuffer(real, 1000, 40));
    real.storage.identity = buffer;
    return convert(converter, real);
  };
  const Fake last = inBuffer(1032);
  CHECK(geometryOf(last) == "[2] [1] 8");
  CHECK(inBuffer(1000)->sharesStorageWith(*last));
  buffer = std::make_shared<int>();
  CHECK(!inBuffer(1032)->sharesStorageWith(*last));
  for (const uintptr_t start : {996, 1002, 1036}) {
    RealTensor outside = slice(start, 2);
    CHECK(!placeInBuffer(outside, 1000, 40));
  }
}

TEST_CASE("C17: an owner is held while both its fake and the converter live") {
  Export source;
  std::optional<MetaConverter> converter(std::in_place);
  Fake fake = convert(*converter, describeDLPack(&source.managed));
  CHECK(source.deletions == 0);
  fake.reset();
  CHECK(source.deletions == 1);
  fake = convert(*converter, describeDLPack(&source.managed));
  converter.reset();
  CHECK(source.deletions == 2);
  CHECK(toString(*fake) == "float32[2, 3]");
}

TEST_CASE("C5, C17: an array is remembered until its memory moves") {
  MetaConverter converter;
  RealTensor real = slice(1000, 4);
  real.identity = Identity(1);
  const Fake fake = convert(converter, real);
  const Fake lower = convert(converter, slice(992, 4));
  CHECK(convert(converter, real) == fake);
  real.storage.address = 2000;
  CHECK(!convert(converter, real)->sharesStorageWith(*fake));
}

TEST_CASE("C6, C17: in any order, storages are the groups of overlapping ranges, and offsets the true distances") {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    const ShapeEnv env;
    MetaConverter converter(seed % 2 == 0 ? std::optional(env) : std::nullopt);
    struct Item {
      int64_t first, count;
      Fake fake;
    };
    std::vector<Item> items;
    // Cell 2i is element i, and cell 2i + 1 says that some range holds both it and the next.
    std::vector<bool> isCovered(400);
    for (int i = 0; i < 12; ++i) {
      const auto first = static_cast<int64_t>(random() % 150), count = static_cast<int64_t>(1 + random() % 24);
      items.push_back({first, count, convert(converter, slice(4096 + 4 * first, count))});
      for (int64_t i = 0; i < 2 * count - 1; ++i) isCovered[2 * first + i] = true;
    }
    auto groupStart = [&](int64_t element) {
      while (element > 0 && isCovered[2 * element - 1]) --element;
      return element;
    };
    for (const Item& item : items) {
      int64_t end = item.first + 1;
      while (isCovered[2 * end - 1]) ++end;
      CHECK(env.example(item.fake->offset()) == item.first - groupStart(item.first));
      CHECK(env.example(item.fake->storage()->nbytes()) == 4 * (end - groupStart(item.first)));
      for (const Item& other : items)
        CHECK(item.fake->sharesStorageWith(*other.fake) == (groupStart(item.first) == groupStart(other.first)));
    }
  }
}

}  // namespace
}  // namespace metatrace::test
