#include "metatrace/analysis/buffers.h"
#include "metatrace/analysis/explain.h"
#include "metatrace/analysis/fit.h"
#include "metatrace/symbolic/evaluate.h"
#include "programs.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <utility>

namespace metatrace::test {
namespace {

std::optional<int64_t> peakAt(const std::shared_ptr<const Graph>& graph, int64_t rows, int64_t columns) {
  const std::optional<Inference> inference = runAt(graph, rows, columns);
  return inference ? std::optional(peakByBruteForce(*inference)) : std::nullopt;
}

TEST_CASE("the peak's formula is the peak, wherever the guards hold") {
  int compared = 0;
  for (const uint64_t seed : seeds(150)) {
    INFO("METATRACE_SEED=", seed);
    Random random(seed);
    const auto graph = randomProgram(random);
    const Inference general = propagate(graph);
    const SymInt formula = estimateMemory(general).peakBytes;
    for (int trial = 0; trial < 8; ++trial) {
      const Bindings at{{"n", random.between(1, kMostRows)}, {"m", random.between(1, kMostColumns)}};
      const std::optional<Inference> fixed = runAt(graph, at.at("n"), at.at("m"));
      if (!fixed) continue;
      REQUIRE(estimateMemory(*fixed).peakBytes.constant() == peakByBruteForce(*fixed));
      if (!std::ranges::all_of(general.layoutGuards(),
                               [&](const Guard& guard) { return evaluate(guard.condition, at); }))
        continue;
      REQUIRE(evaluate(formula, at) == peakByBruteForce(*fixed));
      ++compared;
    }
  }
  CHECK(compared > 0);
}

TEST_CASE("fit finds what brute force does, also where the peak falls as the size grows") {
  int skipsOverMisfits = 0;
  for (const uint64_t seed : seeds(200)) {
    INFO("METATRACE_SEED=", seed);
    Random random(seed);
    const auto graph = randomProgram(random);
    const int64_t columns = random.between(1, 6);
    const int64_t budget = peakAt(graph, 12, columns).value() + random.between(-200, 200);
    std::optional<int64_t> expected;
    bool hasMisfit = false;
    for (int64_t rows = 1; rows <= kMostRows; ++rows) {
      const std::optional<int64_t> peak = peakAt(graph, rows, columns);
      if (peak && *peak <= budget) expected = rows, skipsOverMisfits += hasMisfit ? 1 : 0;
      hasMisfit |= peak > budget;
    }
    const Fit fit = fitToBudget(propagate(graph, {{InputSizes{"x", {"rows", columns}}}}), std::max<int64_t>(budget, 0));
    REQUIRE(fit.isExhaustive);
    REQUIRE(fit.points.size() == (expected ? 1 : 0));
    if (!expected) continue;
    REQUIRE(fit.points[0].sizes == std::vector{*expected});
    REQUIRE(fit.points[0].peakBytes == peakAt(graph, *expected, columns));
  }
  CHECK(skipsOverMisfits > 0);
}

TEST_CASE("each row of a frontier is the largest that fits, and the last is the largest row") {
  for (const uint64_t seed : seeds(40)) {
    INFO("METATRACE_SEED=", seed);
    Random random(seed);
    const auto graph = randomProgram(random);
    const int64_t budget = peakAt(graph, 12, random.between(1, 6)).value();
    std::map<int64_t, int64_t> widest;
    for (int64_t rows = 1; rows <= kMostRows; ++rows)
      for (int64_t columns = 1; columns <= kMostColumns; ++columns)
        if (peakAt(graph, rows, columns).value_or(INT64_MAX) <= budget) widest[rows] = columns;
    const Fit fit = fitToBudget(propagate(graph), budget);
    REQUIRE(!fit.points.empty());
    for (const Fit::Point& point : fit.points) REQUIRE(point.sizes[1] == widest[point.sizes[0]]);
    REQUIRE(fit.points.back().sizes[0] == widest.rbegin()->first);
  }
}

TEST_CASE("a plan is aligned, and never overlaps two live storages") {
  for (const uint64_t seed : seeds(300)) {
    INFO("METATRACE_SEED=", seed);
    Random random(seed);
    Liveness liveness{std::vector<NodeId>(random.pick({1, 30, 400})), {}};
    const int64_t end = std::ssize(liveness.steps) - 1;
    for (int64_t first = 0; first <= end; first += random.between(0, 5))
      liveness.buffers.push_back({.values = {},
                                  .node = random.oneIn(9) ? kNoId : 0,
                                  .bytes = random.pick({0, 1, 64, 100, 4096}) * random.between(1, 5),
                                  .first = static_cast<uint32_t>(first),
                                  .last = static_cast<uint32_t>(std::min(end, first + random.pick({0, 1, 9, 200})))});
    const int64_t alignment = random.pick({1, 64, 100});
    const BufferPlan plan = planBuffers(liveness, alignment).value();
    int64_t peak = 0;
    for (uint32_t step = 0; step <= end; ++step) {
      std::map<int64_t, int64_t> endsByStart;
      int64_t total = 0;
      for (size_t i = 0; i < liveness.buffers.size(); ++i) {
        const Buffer& buffer = liveness.buffers[i];
        const int64_t bytes = buffer.bytes.constant().value();
        if (!buffer.isLiveAt(step) || buffer.node == kNoId || bytes == 0) continue;
        REQUIRE(endsByStart.emplace(plan.offsets[i].value(), *plan.offsets[i] + bytes).second);
        total += bytes;
      }
      int64_t used = 0;
      for (const auto& [start, stop] : endsByStart)
        REQUIRE((start % alignment == 0 && start >= std::exchange(used, stop)));
      REQUIRE(used <= plan.arenaBytes);
      peak = std::max(peak, total);
    }
    REQUIRE(plan.peakBytes == peak);
  }
}

TEST_CASE("the nearest legal sizes are legal, and none lies between them and the refused ones") {
  int refused = 0;
  for (const uint64_t seed : seeds(150)) {
    INFO("METATRACE_SEED=", seed);
    Random random(seed);
    const auto graph = randomProgram(random);
    const int64_t rows = random.between(1, kMostRows + 9);
    const int64_t columns = random.between(1, kMostColumns + 2);
    if (runAt(graph, rows, columns)) continue;
    ++refused;
    const Diagnosis diagnosis = diagnose(graph, {{InputSizes{"x", {rows, columns}}}});
    REQUIRE(!diagnosis.nearest.empty());
    for (const std::vector<InputSizes>& sizes : diagnosis.nearest) {
      const int64_t n = std::get<int64_t>(sizes[0].sizes[0]);
      const int64_t m = std::get<int64_t>(sizes[0].sizes[1]);
      REQUIRE(runAt(graph, n, m).has_value());
      for (int64_t between = std::min(n, rows) + 1; m == columns && between < std::max(n, rows); ++between)
        REQUIRE(!runAt(graph, between, columns).has_value());
    }
  }
  CHECK(refused > 0);
}

}  // namespace
}  // namespace metatrace::test
