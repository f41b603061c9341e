#include "metatrace/symbolic/parser.h"

#include "metatrace/symbolic/printer.h"
#include "test_env.h"

#include <doctest/doctest.h>

namespace metatrace::test {
namespace {

std::string reprinted(std::string_view text) {
  const ShapeEnv env = testEnv();
  return toString(parseExpression(text, [&](std::string_view name) { return env.parse(name); }));
}

TEST_CASE("text means what it does in Python") {
  const std::pair<std::string, std::string> cases[] = {
      {"2 + 3*4", "14"},
      {"10 - 3 - 2", "5"},
      {"100 // 5 // 2", "10"},
      {"-7 // 2", "-4"},
      {"7 % -2", "-1"},
      {"-2**2", "-4"},
      {"2**3**2", "512"},
      {"2**-1", "0.5"},
      {"1 + 1 << 2", "8"},
      {"h >> 1", "h // 2"},
      {"6 & 3 | 8 ^ 1", "11"},
      {"7 / 2", "3.5"},
      {"1e3", "1000.0"},
      {".5 + 1.", "1.5"},
      {"-0.0", "-0.0"},
      {"1e999", "1e999"},
      {"-9223372036854775808", "-9223372036854775808"},
      {"-9223372036854775808.0", "-9.223372036854776e+18"},
      {"True + True", "2"},
      {"1 < 2 < 2", "False"},
      {"1 <= h <= 9", "h >= 1 and h <= 9"},
      {"not 1 == 2", "True"},
      {"True or False and False", "True"},
      {"2 and 3", "3"},
      {"0 or 5", "5"},
      {"h or 1", "h if h != 0 else 1"},
      {"1 if False else 2 if False else 3", "3"},
      {"(h > 1) & (w > 1)", "h >= 2 and w >= 2"},
      {"min(3, 1, 2)", "1"},
      {"round(2.5) + round(3.5)", "6"},
      {"int(-2.7)", "-2"},
      {"math.floor(-2.5)", "-3"},
      {"torch.sym_max(h, 1)", "max(h, 1)"},
      {"float(h)", "1.0*h"},
      {"h / w", "h / w"},
      {"(h*0.1 + 1.0)*w", "(h*0.1 + 1.0)*w"},
      {"sqrt(h)", "sqrt(h)"},
      {" \th+\n1 ", "h + 1"},
  };
  for (const auto& c : cases) {
    CAPTURE(c.first);
    CHECK(reprinted(c.first) == c.second);
  }
}

TEST_CASE("malformed text is an input error") {
  const ShapeEnv env = testEnv();
  for (const std::string text : {"", "h +", "(h", "h)", "h w", "h $ 2", "missing", "frob(h)", "min(h)", "abs(h, w)",
                                 "min(h,", "h if w", "h[0", "1.5", ".", "9223372036854775808", "h = 1", "1 << -1"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(env.parse(text), InputError);
  }
  CHECK_THROWS_WITH(env.parse("h + * 2"), "expected a value at column 5 of 'h + * 2'");
  CHECK_THROWS_AS(env.parse(std::string(5000, '(') + "h"), InputError);
  CHECK_THROWS_AS(env.parse(std::string(5000, '-') + "h"), InputError);
}

TEST_CASE("legal text with no formula is unsupported, and impossible arithmetic is a shape error") {
  const ShapeEnv env = testEnv();
  for (const std::string text : {"2**h", "h & 1", "1 << h", "h // 1.5", "floor(0.5 if h > 1 else 1.5)"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(env.parse(text), Unsupported);
  }
  for (const std::string text : {"h // 0", "h % (w - w)", "floor(h / 0)", "2**64", "floor(sqrt(-1))"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(env.parse(text), ShapeError);
  }
}

TEST_CASE("a name reaches the resolver with its attributes and subscripts") {
  std::vector<std::string> names;
  parseExpression("L['a]'].size()[1] + x.y*notable", [&](std::string_view name) {
    names.emplace_back(name);
    return SymInt(1);
  });
  CHECK(names == std::vector<std::string>{"L['a]'].size()[1]", "x.y", "notable"});
}

TEST_CASE("a symbol's name is an identifier that printed formulas do not use") {
  for (const char* name : {"batch", "_s0", "minimum"}) CHECK(isSymbolName(name));
  for (const char* name : {"", "0s", "a b", "a.b", "if", "min", "f32", "True"}) CHECK(!isSymbolName(name));
}

TEST_CASE("the printer names long subexpressions, and avoids the names of symbols") {
  ShapeEnv env = testEnv();
  env.newSymbol("d0");
  const SymInt shared = env.parse("max(h*w + n, s0*s1 + s2)");
  Printer printer(20);
  CHECK(printer.print(2 * shared + 1) == "2*d1 + 1");
  CHECK(printer.print(shared >= 5) == "d1 >= 5");
  REQUIRE(printer.definitions().size() == 1);
  CHECK(env.parse(printer.definitions()[0].text).isSameAs(shared));
}

}  // namespace
}  // namespace metatrace::test
