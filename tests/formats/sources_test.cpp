#include "metatrace/formats/byte_source.h"
#include "metatrace/support/errors.h"
#include "support/seeds.h"

#include <doctest/doctest.h>

using namespace metatrace;
using namespace metatrace::test;
using doctest::Contains;

TEST_CASE("F8: a window's offsets are relative, and its reads stop at its end") {
  const Source window = windowOf(sourceOf("0123456789"), 2, 5);
  CHECK(window->readUpTo(1, 100) == "3456");
  char two[2];
  CHECK_THROWS_AS(window->read(4, two), InputError);
  CHECK_THROWS_AS(windowOf(window, 1, UINT64_MAX), InputError);
}

TEST_CASE("a CRC covers all the bytes, in whatever order they are read") {
  constexpr uint32_t kCheckValue = 0xCBF43926;  // The standard's, for these digits.
  for (const uint64_t seed : seeds(50)) {
    Random random(seed);
    std::string digits = "123456789";
    const bool isDamaged = random.oneIn(2);
    if (isDamaged) digits[random.between(0, 8)] = 'x';
    CheckedBytes bytes(sourceOf(digits), kCheckValue, "the record");
    auto read = [&] {
      for (int i = 0; i < 3; ++i) {
        const int64_t offset = random.between(0, 8);
        const int64_t length = random.between(0, 4);
        CHECK(bytes.readUpTo(offset, length).compare(digits.substr(offset, length)) == 0);
      }
    };
    try {
      bytes.readUpTo(random.between(0, 8), random.between(0, 4));
      bytes.readUpTo(random.between(0, 8), random.between(0, 4));
      bytes.finishCheck();
      CHECK(!isDamaged);
      read();
    } catch (const InputError&) {
      CHECK(isDamaged);
      CHECK_THROWS_WITH(bytes.readUpTo(0, 1), "the record fails its CRC check");
    }
  }
}

TEST_CASE("F16: a zstd stream of any length is read in any order") {
  for (const int64_t length : {0, 1, 1 << 17, 1 << 20, 3 << 20}) {
    Random random(length);
    std::string plain(length, '\0');
    for (int64_t i = 0; i < length; i += 97) plain[i] = static_cast<char>(random.between(0, 255));
    std::string packed;
    compressZstd([&](const Sink& sink) { sink(plain); }, [&](std::string_view part) { packed += part; });
    const Source source = unzstd(sourceOf(packed));
    REQUIRE(source->size() == plain.size());
    for (int i = 0; i < 12; ++i) {
      const int64_t offset = random.between(0, length);
      const int64_t count = random.between(0, 1 << 19);
      CHECK(source->readUpTo(offset, count).compare(plain.substr(offset, count)) == 0);
    }
    packed.pop_back();
    CHECK_THROWS_WITH(unzstd(sourceOf(packed)), Contains("cut short"));
  }
}
