#include "metatrace/tensor/typed_text.h"

#include "metatrace/support/errors.h"

#include <doctest/doctest.h>

namespace metatrace::test {

TEST_CASE("whole numbers as people write them") {
  for (const char* text : {"1024", " 1024 ", "1024.0", "1024.", "1024.000", "1024,0", "1_024", "1.024000e+03"}) {
    CAPTURE(text);
    CHECK(parseTypedInteger(text) == 1024);
  }
  CHECK(parseTypedInteger("1e3") == 1000);
  for (const char* text : {"", "n", "1.5", "1 024", "1.02E+03", "1e-3", "1e19", "1e", "0x10", "9223372036854775808"}) {
    CAPTURE(text);
    CHECK_FALSE(parseTypedInteger(text));
  }
  const std::pair<const char*, const char*> ambiguous[] = {
      {"1,024", "1024"}, {"1.024", "1024"}, {"1.000", "1000"}, {"1.048.576", "1048576"}, {"4k", "4096 or 4000"}};
  for (const auto& [text, fix] : ambiguous) CHECK_THROWS_WITH(parseTypedInteger(text), doctest::Contains(fix));
}

TEST_CASE("sizes as people write them") {
  using Sizes = decltype(parseTypedSizes(""));
  const std::pair<const char*, Sizes> cases[] = {
      {"2x8", {2, 8}},
      {"2 X 8", {2, 8}},
      {"2\u00D78", {2, 8}},
      {"[2, 8]", {2, 8}},
      {"torch.Size([2, 8])", {2, 8}},
      {"(8,)", {8}},
      {"[]", {}},
      {"1,128", {1, 128}},
      {"1,0", {1, 0}},
      {"2.0,512.0", {2, 512}},
      {"1x_", {1, {}}},
      {"1x3xseqx8", {1, 3, "seq", 8}},
      {"2xctx", {2, "ctx"}},
      {"batch x max_len", {"batch", "max_len"}},
      {"x,x2,max_len,nx8", {"x", "x2", "max_len", "nx8"}},
  };
  for (const auto& c : cases) {
    CAPTURE(c.first);
    CHECK((parseTypedSizes(c.first) == c.second));
  }
  for (const char* text : {"1,024", "[8, 2,048]", "2x4,096", "batch,1,000", "1.024", "1xHxW", "1xmax_len"})
    CHECK_THROWS_WITH(parseTypedSizes(text), doctest::Contains("is ambiguous"));
  for (const char* text : {"2x", "2xx8", "2,,8", "[2,8", "2 8", "2*8"})
    CHECK_THROWS_AS(parseTypedSizes(text), InputError);
}

TEST_CASE("a byte order mark says how text is encoded") {
  using namespace std::literals;
  std::string buffer;
  for (const auto bytes :
       {"a\xC3\xA9"sv, "\xEF\xBB\xBF\x61\xC3\xA9"sv, "\xFF\xFE\x61\0\xE9\0"sv, "\xFE\xFF\0a\0\xE9"sv})
    CHECK(std::string(decodeText(bytes, buffer)) == "a\xC3\xA9");
  CHECK(std::string(decodeText("\xFF\xFE\x61", buffer)) == "\xFF\xFE\x61");
}

}  // namespace metatrace::test
