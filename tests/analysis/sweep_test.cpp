#include "metatrace/analysis/sweep.h"

#include "programs.h"

#include <doctest/doctest.h>

using namespace metatrace;
using namespace metatrace::test;

TEST_CASE("a sweep on many threads gives each point what it gives alone, in order") {
  for (const uint64_t seed : seeds(12)) {
    CAPTURE(seed);
    Random random(seed);
    const std::shared_ptr<const Graph> graph = randomProgram(random);
    const Sweep found =
        sweep(propagate(graph), crossed(parseGridAxis("m=0..13:3"), parseGridAxis("n=1..41:2,12")), {}, 4);
    REQUIRE(found.points.size() == 5 * 22);
    for (size_t i = 0; i < found.points.size(); ++i) {
      const auto columns = static_cast<int64_t>(i / 22 * 3);
      const auto rows = static_cast<int64_t>(i % 22 == 21 ? 12 : i % 22 * 2 + 1);
      REQUIRE(found.sizes.rows[i] == std::vector{columns, rows});
      const std::optional<Inference> alone = runAt(graph, rows, columns);
      CHECK((found.points[i].legality == SweepPoint::Legality::Legal) == alone.has_value());
      CHECK(found.points[i].peakBytes == (alone ? std::optional(peakByBruteForce(*alone)) : std::nullopt));
    }
  }
}

TEST_CASE("grids and tables of sizes") {
  using Rows = std::vector<std::vector<int64_t>>;
  CHECK(parseGridAxis(" n = 3, 1..2 ,8..30:x3, 5..9:4").rows == Rows{{3}, {1}, {2}, {8}, {24}, {5}, {9}});
  CHECK(parseGridAxis("\uFEFFn=32,256,1,100").rows == Rows{{32}, {256}, {1}, {100}});
  CHECK(parseGridAxis("n=8, 192,128,256").rows == Rows{{8}, {192}, {128}, {256}});
  CHECK(parseGridAxis("n=4611686018427387904..9223372036854775807:x2").rows.size() == 1);
  for (const char* text : {"n", "n=", "2n=1", "n=-1", "n=1,,2", "n=1,024", "n=8,192", "n=1,536", "n=1..32,768:x2",
                           "n=2..1", "n=0..8:x2", "n=1..8:x1", "n=1..8:0", "n=1.5", "n=0..1000000"})
    CHECK_THROWS_AS(parseGridAxis(text), InputError);
  CHECK_THROWS_WITH(crossed(parseGridAxis("n=1"), parseGridAxis("n=2")), "the size n is given twice");

  for (const char* text : {"a,b\n1,2.0\n3,4", "\xEF\xBB\xBF\"a\";\"b\";\r\n\r\n1;2;\r\n;;\r\n3; 4\r\n",
                           "# sizes\na\tb\r1  2 # first\r3\t4\r"}) {
    const SizeTable table = parseSizeTable(text);
    CHECK((table.names == std::vector<std::string>{"a", "b"} && table.rows == Rows{{1, 2}, {3, 4}}));
  }
  CHECK_THROWS_WITH(parseSizeTable("a\n1\n#N/A"), doctest::Contains("is no size"));
  CHECK_THROWS_WITH(parseSizeTable("a\n2.000"), doctest::Contains("is ambiguous"));
  CHECK_THROWS_WITH(parseSizeTable("1,2\n3,4"), doctest::Contains("no line above it names the sizes"));
  CHECK_THROWS_WITH(parseSizeTable("a,b\r\n\r\n1,2,3"), "line 3: it has 3 cells, but the header has 2");
}
