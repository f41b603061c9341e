#include "metatrace/formats/pickle.h"

#include "metatrace/formats/torch_save.h"
#include "support/seeds.h"

#include <doctest/doctest.h>

using namespace metatrace;
using namespace std::literals;

TEST_CASE("F12: opcodes that Python's pickler rarely writes") {
  const struct {
    std::string_view bytes;
    std::string expected;
  } cases[] = {
      {"U\2abT\1\0\0\0c\x86."sv, "('ab', 'c')"},
      {"\x8d\1\0\0\0\0\0\0\0z."sv, "'z'"},
      {"\x8e\2\0\0\0\0\0\0\0zz."sv, "bytes(2)"},
      {"\x8b\2\0\0\0\0\x80."sv, "-32768"},
      {"\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f."sv, "9223372036854775807"},
      {"\x8a\x09\0\0\0\0\0\0\0\0\xff."sv, "-18446744073709551616"},
      {"K\1K\0020K\0032\x87."sv, "(1, 3, 3)"},
      {"K\1(K\2K\0031(0."sv, "1"},
      {"]q\5K\1ah\5\x86."sv, "([1], [1])"},
      {"I-4294967296\nI01\nI1\n\x87."sv, "(-4294967296, True, 1)"},
      {"(cm\nC\nK\1K\2o."sv, "m.C(1, 2)"},
      {"cm\nC\n)}\x92."sv, "copyreg.__newobj_ex__(...)"},
  };
  for (const auto& c : cases) {
    pickle::Arena arena;
    CHECK(describe(pickle::read(c.bytes, arena).root) == c.expected);
  }
}

TEST_CASE("F9: a malformed pickle is refused") {
  for (const std::string_view bytes :
       {""sv, "."sv, "K\1"sv, "h\0."sv, "Nr\xff\xff\xff\x7f."sv, "NNa."sv, "}Nu."sv, "}(Nu."sv, "N(\x85."sv, "NNR."sv,
        "NNb."sv, "NN\x93."sv, "X\xff\xff\xff\xff."sv, "cm"sv, "\x80\6N."sv, "Ix\n."sv, "(o."sv, "L1\n."sv}) {
    pickle::Arena arena;
    CHECK_THROWS_AS(pickle::read(bytes, arena), InputError);
  }
}

TEST_CASE("F9: depth and cycles cost no stack") {
  pickle::Arena arena;
  const std::string deep = "N" + std::string(200'000, '\x85') + ".";
  const pickle::Value nested = pickle::read(deep, arena).root;
  CHECK(describe(nested).size() == 63);
  CHECK_THROWS_WITH(write(nested), doctest::Contains("more than 1000 deep"));

  const std::string written = write(pickle::read("]q\0h\0a."sv, arena).root);
  const pickle::Value again = pickle::read(written, arena).root;
  CHECK(again[0].identity() == again.identity());
}

TEST_CASE("F9: a damaged torch.save file is read or refused, and never more") {
  TorchWriter writer;
  const pickle::Value tensor =
      writer.contiguousTensor(DType::UInt16, {2, 3}, [](const Sink& sink) { sink("abcdefghijkl"); });
  std::string good;
  writer.write(tensor, [&](std::string_view part) { good += part; });
  // A CRC of 0 lets the damage through to the pickle.
  good.replace(good.find("PK\1\2") + 16, 4, 4, '\0');
  int refused = 0;
  for (const uint64_t seed : test::seeds(3000)) {
    test::Random random(seed);
    std::string bytes = good;
    for (int64_t flips = random.between(1, 3); flips > 0; --flips)
      bytes[random.between(0, std::ssize(bytes) - 1)] = static_cast<char>(random.between(0, 255));
    try {
      const TorchArchive archive(sourceOf(bytes));
      const std::optional<SavedTensor> saved = archive.tensor(archive.root());
      if (saved && saved->stored.storage)
        CHECK(elementsSpanned(saved->stored.sizes, saved->stored.strides) * itemSize(saved->stored.dtype) <= 12);
      archive.checkStorages();
    } catch (const InputError&) {
      ++refused;
    }
  }
  CHECK(refused > 0);
}
