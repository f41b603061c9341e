// What a converter remembers, and for how long.

#include "toy_runtime.h"

#include <malloc.h>

#include <algorithm>

namespace metatrace::test {
namespace {

TEST_CASE("C5: one tensor gives one fake, until its metadata changes") {
  for (const std::optional<ShapeEnv>& env : {std::optional<ShapeEnv>(), std::optional(ShapeEnv())}) {
    MetaConverter converter(env);
    const Toy toy = dense({2, 3});
    toy->fields.traits.isParameter = true;
    const Fake first = convert(converter, toy);
    CHECK(convert(converter, toy) == first);

    toy->grad = dense({2, 3});
    CHECK(convert(converter, toy) == first);
    CHECK(first->grad == convert(converter, toy->grad));
    toy->grad = nullptr;
    CHECK(convert(converter, toy)->grad == nullptr);

    toy->fields.sizes = {3, 2};
    toy->fields.strides = {1, 3};
    const Fake transposed = convert(converter, toy);
    CHECK(transposed != first);
    CHECK(transposed->sharesStorageWith(*first));

    toy->buffer = dense({6})->buffer;
    CHECK(!convert(converter, toy)->sharesStorageWith(*transposed));
  }
}

TEST_CASE("C5: a view follows a change to its base") {
  MetaConverter converter;
  const Toy row = view(dense({2, 3}), {3}, {1});
  const Fake before = convert(converter, row);
  row->base->fields.requiresGrad = true;
  CHECK(convert(converter, row)->base().requiresGrad());
  CHECK(!before->base().requiresGrad());
}

TEST_CASE("C6: fakes share a storage exactly when their sources do, in any order") {
  const Toy whole = dense({4, 5});
  const Toy toys[] = {whole, view(whole, {5}, {1}, 15), alias(whole, {2, 2}, {7, 2}, 1), dense({4, 5})};
  int order[] = {0, 1, 2, 3};
  do {
    const ShapeEnv env;
    MetaConverter converter(env);
    Fake fakes[4];
    for (const int i : order) fakes[i] = convert(converter, toys[i]);
    for (int i = 0; i < 4; ++i) {
      CHECK(fakes[i]->sharesStorageWith(*fakes[0]) == (i != 3));
      CHECK(env.example(fakes[i]->storage()->nbytes()) == 80);
      CHECK(static_cast<bool>(fakes[i]->base()) == (i == 1));
      CHECK(!fakes[i]->isSharingInferred);
    }
  } while (std::ranges::next_permutation(order).found);
}

TEST_CASE("C6: a storage's size follows the real one's, down to 0") {
  MetaConverter converter{ShapeEnv()};
  const Toy toy = dense({2, 3});
  const Fake fake = convert(converter, toy);
  fake->storage()->noteWrite();
  toy->buffer->nbytes = 0;
  CHECK(convert(converter, toy) == fake);
  CHECK(toString(fake->storage()->nbytes()) == "0");
  toy->buffer->nbytes = 24;
  convert(converter, toy);
  CHECK(toString(fake->storage()->nbytes()) == "4*s0*s1");
  CHECK(fake->storage()->version() == 1);
}

TEST_CASE("anonymous tensors are never remembered, and a view of one is on its storage") {
  MetaConverter converter;
  RealTensor row{.sizes = {3}, .strides = {1}};
  row.base = std::make_shared<RealTensor>(RealTensor{.storage = {.nbytes = 24}, .sizes = {2, 3}, .strides = {3, 1}});
  const Fake fake = convert(converter, row);
  CHECK(fake->sharesStorageWith(fake->base()));
  CHECK(!convert(converter, row)->sharesStorageWith(*fake));
  CHECK(converter.entries().tensors + converter.entries().storages == 0);
}

TEST_CASE("C10: nothing is kept alive, and either side may die first") {
  MetaConverter converter;
  Toy first = dense({4});
  Toy second = alias(first, {2}, {1});
  const std::weak_ptr<Buffer> buffer = first->buffer;
  Fake firstFake = convert(converter, first);
  Fake secondFake = convert(converter, second);
  auto remembered = [&] {
    converter.sweep();
    return std::to_string(converter.entries().tensors) + " " + std::to_string(converter.entries().storages);
  };
  CHECK(remembered() == "2 1");
  first.reset();
  CHECK(remembered() == "1 1");
  const std::weak_ptr<const FakeTensor> watched = secondFake;
  secondFake.reset();
  CHECK(watched.expired());
  CHECK(remembered() == "0 1");
  CHECK(convert(converter, second)->sharesStorageWith(*firstFake));
  second.reset();
  CHECK(buffer.expired());
  CHECK(toString(*firstFake) == "float32[4]");
  firstFake.reset();
  CHECK(remembered() == "0 0");
}

TEST_CASE("C10: a reused address never revives an entry") {
  static int place = 0;
  auto objectAtPlace = [] { return std::shared_ptr<int>(&place, [](int*) {}); };
  auto describeAs = [](const std::shared_ptr<int>& object) {
    return RealTensor{.identity = object, .storage = {.identity = object, .nbytes = 4}};
  };
  MetaConverter converter;
  const RealTensor dead = describeAs(objectAtPlace());
  const Fake old = convert(converter, dead);
  const std::shared_ptr<int> successor = objectAtPlace();
  const Fake fresh = convert(converter, describeAs(successor));
  CHECK(fresh != old);
  CHECK(!fresh->sharesStorageWith(*old));
  CHECK(convert(converter, dead) != fresh);
  CHECK(convert(converter, describeAs(successor)) == fresh);
}

TEST_CASE("C10: sweeps cost a constant for each conversion") {
  constexpr int kCount = 20'000;
  int64_t probes = 0;
  MetaConverter converter;
  std::vector<Fake> fakes;
  for (int key = 1; key <= kCount; ++key)
    fakes.push_back(converter({.identity = Identity(key, [&] { return ++probes > 0; })}).fake);
  CHECK(converter.entries().tensors == kCount);
  CHECK(probes > 0);
  CHECK(probes <= 2 * kCount);
}

TEST_CASE("C10: converting and dropping a million tensors leaves memory flat") {
  MetaConverter converter;
  RealTensor real = describe(dense({2, 3}));
  size_t mostEntries = 0;
  auto convertAndDrop = [&](int count) {
    for (int i = 0; i < count; ++i) {
      const auto object = std::make_shared<char>();
      real.identity = real.storage.identity = object;
      // Every eighth is known by a new address alone.
      real.storage.address = i % 8 == 0 ? std::optional<uintptr_t>(4096 + 64 * uintptr_t(i)) : std::nullopt;
      converter(real);
      mostEntries = std::max({mostEntries, converter.entries().tensors, converter.entries().storages / 2});
    }
    return mallinfo2().uordblks;
  };
  const size_t settled = convertAndDrop(10'000);
  CHECK(convertAndDrop(1'000'000) <= settled + 200'000);
  CHECK(converter.tally().hits == 1'010'000);
  CHECK(mostEntries <= 128);
}

TEST_CASE("C14: stored descriptions outlive their tensors, and still share") {
  Toy whole = dense({4});
  const RealTensor first = describe(whole), second = describe(alias(whole, {2}, {1}, 2));
  whole.reset();
  MetaConverter converter;
  const Fake fake = convert(converter, first);
  converter.sweep();
  CHECK(convert(converter, second)->sharesStorageWith(*fake));
}

TEST_CASE("C14: descriptions that were sent are told apart by numbers") {
  auto received = [](uint64_t tensor, uint64_t storage) {
    return RealTensor{.identity = Identity(tensor), .storage = {.identity = Identity(storage), .nbytes = 4}};
  };
  MetaConverter converter;
  const Fake fake = convert(converter, received(1, 7));
  converter.sweep();
  CHECK(convert(converter, received(1, 7)) == fake);
  CHECK(convert(converter, received(2, 7))->sharesStorageWith(*fake));
  CHECK(!convert(converter, received(3, 8))->sharesStorageWith(*fake));
}

}  // namespace
}  // namespace metatrace::test
