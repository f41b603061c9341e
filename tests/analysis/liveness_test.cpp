#include "metatrace/analysis/memory.h"
#include "metatrace/graph/tracer.h"

#include <doctest/doctest.h>

#include <algorithm>

using namespace metatrace;

TEST_CASE("a value keeps the storage that set_ has moved it to") {
  Tracer tracer;
  const Traced x = tracer.input("x", {1000});
  const Traced moved = tracer.call("aten.relu.default", {x});
  const Traced source = tracer.call("aten.relu.default", {x});
  tracer.call("aten.set_.source_Tensor", {moved, source});
  const Traced other = tracer.call("aten.relu.default", {x});
  const Liveness liveness = findLiveness(propagate(tracer.finish({tracer.call("aten.add.Tensor", {moved, other})})));

  auto lastStepOf = [&](const Traced& value) {
    return std::ranges::find(liveness.buffers, value.id(), [](const Buffer& buffer) { return buffer.values[0]; })->last;
  };
  CHECK(lastStepOf(moved) == 2);
  CHECK(lastStepOf(source) == 4);
}
