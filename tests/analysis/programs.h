#pragma once

#include "metatrace/graph/propagate.h"
#include "metatrace/graph/tracer.h"
#include "support/seeds.h"

namespace metatrace::test {

constexpr int64_t kMostRows = 40;
constexpr int64_t kMostColumns = 12;

/// A random program of `x`, with `n` rows and `m` columns. Its temporaries may shrink as `n` grows or follow its
/// remainders, and it has guards, and copies that only some sizes make.
std::shared_ptr<const Graph> randomProgram(Random& random);

/// Empty if the program refuses these sizes.
std::optional<Inference> runAt(const std::shared_ptr<const Graph>& graph, int64_t rows, int64_t columns);

/// The peak of an inference whose sizes are numbers, by looking at every value in every step.
int64_t peakByBruteForce(const Inference& inference);

}  // namespace metatrace::test
