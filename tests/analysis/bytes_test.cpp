#include "metatrace/analysis/fit.h"

#include <doctest/doctest.h>

namespace metatrace::test {

TEST_CASE("amounts of memory") {
  const std::pair<const char*, int64_t> cases[] = {
      {"4096", 4096},
      {"12B", 12},
      {"24GiB", int64_t{24} << 30},
      {" 1.5 gb ", 1'500'000'000},
      {"0.5KiB", 512},
      {"80GB", 80'000'000'000},
      {"2TiB", int64_t{2} << 40},
      {"2Gi", int64_t{2} << 30},
      {"80e9", 80'000'000'000},
      {"1_024", 1024},
      {"0", 0},
  };
  for (const auto& [text, bytes] : cases) CHECK(parseBytes(text) == bytes);
  for (const char* text :
       {"", "GiB", "24G", "-1GiB", "1,5GB", "24 gigs", "nan", "inf", "1.024", "1i", "9999999PiB", "1iB"})
    CHECK_THROWS_AS(parseBytes(text), InputError);
}

}  // namespace metatrace::test
