#pragma once

#include "metatrace/graph/graph.h"

namespace metatrace {

/// The drops and checks that a builder has been told of. They become nodes only when the graph is finished, since a
/// file may state its guards after its calls, and a later call may still use a value. A position counts top-level
/// calls.
class Markers {
public:
  void addCheck(size_t position, SymBool condition, std::string_view reason, NodeId cause) {
    checks_.push_back({position, condition, reason, cause});
  }
  void drop(size_t position, ValueId value) { drops_.emplace_back(position, value); }

  /// Adds the nodes after the graph's calls, and puts each in its place in the top block.
  void insertInto(Graph& graph);

private:
  struct PendingCheck {
    size_t position;
    SymBool condition;
    std::string_view reason;
    NodeId cause;
  };

  void settleDrops(const Graph& graph);

  std::vector<PendingCheck> checks_;
  std::vector<std::pair<size_t, ValueId>> drops_;
};

}  // namespace metatrace
