#pragma once

#include "metatrace/graph/propagate.h"
#include "objects.h"

namespace metatrace::python {

/// A graph with its values at one choice of input sizes. It is bound as `_core.Inference`, and `Graph(inference)` in
/// Python makes the public object of it.
struct PyInference {
  /// The table that the graph was built with, or null for the built-in one. Its rules may call Python.
  std::shared_ptr<const RuleTable> rules;
  std::vector<InputSizes> sizes;
  Inference inference;
};

/// For each input, its sizes: an int, a name, or None.
using SizesObject = nb::typed<nb::dict, nb::str, TupleOf<AnyObject>>;

std::vector<InputSizes> toInputSizes(const SizesObject& inputs);

/// Propagates the graph, and throws as `propagate` does. Call it with the GIL, which it releases if `rules` is null.
PyInference infer(std::shared_ptr<const Graph> graph, std::shared_ptr<const RuleTable> rules = nullptr,
                  std::vector<InputSizes> sizes = {});

}  // namespace metatrace::python
