#include "metatrace/serialize/saved_graph.h"
#include "serialize/graphs.h"
#include "support/seeds.h"

#include <doctest/doctest.h>

using namespace metatrace;
using namespace metatrace::test;

namespace {

/// Most changes to JSON only break its syntax, so these keep that: another number, or a line dropped or repeated.
void damage(std::string& text, Random& random) {
  const auto place = static_cast<size_t>(random.between(0, static_cast<int64_t>(text.size()) - 1));
  const size_t digit = text.find_first_of("0123456789", place);
  const size_t line = text.find('\n', place);
  const size_t lineEnd = text.find('\n', line + 1);
  if (random.oneIn(8))
    text[place] = random.pick({'"', '[', '}', ',', 'n', '-', '\0', '\xff'});
  else if (random.oneIn(4) && line != std::string::npos && lineEnd != std::string::npos)
    random.oneIn(2) ? text.erase(line, lineEnd - line) : text.insert(line, text.substr(line, lineEnd - line));
  else if (digit != std::string::npos)
    text.replace(digit, 1,
                 random.oneIn(3) ? random.pick({"-1", "4294967294", "9223372036854775807", "null", "[]", "1.5"})
                                 : std::to_string(random.between(0, 12)));
}

}  // namespace

TEST_CASE("an error says what is wrong, and where") {
  const struct {
    std::string before, after, expected;
  } cases[] = {
      {R"("version":5)", R"("version":6)", "of version 6, and this release reads only up to version 5"},
      {R"("version":5)", R"("version":"5")", "it has no valid version"},
      {R"("format":)", R"("title":)", "not a graph that meta-trace saved"},
      {R"("modules":)", R"("module":)", "it cannot have the field 'module'"},
      {R"("min":1,"max":64)", R"("min":65,"max":64)", "in definitions[0], the range of n is empty"},
      {R"({"name":"k","min")", R"({"name":"n","min")", "in definitions[1], there is already a symbol named n"},
      {R"(["n",4])", R"(["m",4])", "in records[0], the name m is used, but not defined before that"},
      {R"(["n",4])", R"(["n",-4])", "in records[0], a size cannot be negative"},
      {R"(["n",4])", R"(["n"])", "in records[0], sizes and strides differ in number"},
      {R"("sizes":[2,4])", R"("sizes":[4294967296,4294967296])", "in inputs[2], a size overflows 64 bits"},
      {R"("kind":"buffer")", R"("kind":"bufer")", "in inputs[3], 'bufer' is not a kind of input"},
      {R"("elements":[3])", R"("elements":["3"])", "an element of three is no number"},
      {R"("name":"tied")", R"("name":"w")", "two values are named w"},
      {R"("dropped_at":2)", R"("dropped_at":99)", "linear is dropped after the end of the graph"},
      {R"("position":2)", R"("position":99)", "a precondition is checked after the end of the graph"},
      {R"("phase":"backward")", R"("phase":"sideways")", "'sideways' is not a phase"},
      {R"("stream":3)", R"("stream":65536)", "stream 65536 is out of range"},
      {R"({"symbol":"u1")", R"({"symbol":"n")", "a data binding is for no unbacked symbol"},
      {R"("args":[{"value":0})", R"("args":[{"value":99})", "in nodes[0], value 99 is out of range"},
      {R"("args":[{"value":0})", R"("args":[{"value":6})", "the value linear is used, but not defined before that"},
      {R"({"graph":2})", R"({"graph":0})", "block 0 takes block 0, which does not follow it"},
      {R"({"graph":2})", R"({"graph":3})", "block 3 is taken twice"},
      {R"("elements":[3])", R"("elements":)" + std::string(100'000, '[') + std::string(100'000, ']'), "or damaged"},
      {"a hook", "a h\xF6\xF6k", "it is not in UTF-8"},
  };
  const std::string whole = savedGraphText(*graphWithEverything());
  for (const auto& c : cases) {
    std::string text = whole;
    text.replace(text.find(c.before), c.before.size(), c.after);
    const std::string refusal = refusalOf([&] { readSavedGraph(text); });
    INFO(refusal, " should say: ", c.expected);
    CHECK(refusal.find(c.expected) != std::string::npos);
  }
}

TEST_CASE("a file that is cut short is refused") {
  const std::string text = savedGraphText(*graphWithEverything());
  for (size_t size = text.find(','); size < text.rfind('}'); size += 7) {
    CAPTURE(size);
    REQUIRE(refusalOf([&] { readSavedGraph(text.substr(0, size)); }).ends_with("cut short or damaged"));
  }
}

TEST_CASE("damage ends in a report or in one of our errors") {
  const std::string whole = savedGraphText(*graphWithEverything(), {{parseInputSizes("x=rows,_")}});
  size_t read = 0;
  size_t refused = 0;
  for (const uint64_t seed : seeds(3000)) {
    CAPTURE(seed);
    Random random(seed);
    std::string text = whole;
    for (int64_t changes = random.between(1, 2); changes > 0; --changes) damage(text, random);
    GraphPointer graph;
    if (!refusalOf([&] { graph = readSavedGraph(text); }).empty()) {
      ++refused;
      continue;
    }
    ++read;
    refusalOf([&] { everyReport(graph, random.oneIn(2) ? Sizes() : Sizes{"x=3,4"}); });
    REQUIRE_NOTHROW(reloaded(graph));
  }
  if (read + refused > 100) CHECK(std::min(read, refused) > (read + refused) / 20);
}
