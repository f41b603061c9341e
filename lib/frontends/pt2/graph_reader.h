#pragma once

// Streams a graph's inputs, nodes and outputs into a GraphBuilder. This is nearly all of a large file.

#include "pt2/records.h"

namespace metatrace::pt2 {

struct GraphContents {
  /// One for each input of the file. An input that is a constant in the file is that literal, and has no value.
  std::vector<Arg> inputs;
  std::vector<Arg> outputs;
  /// By ValueId, and pointing into the JSON text.
  RecordTexts records;
};

/// Reads the top block, and leaves it open.
GraphContents readGraph(simdjson::ondemand::object graph, GraphBuilder& builder, const RuleTable& rules);

}  // namespace metatrace::pt2
