#pragma once

// The part of an operator's definition that says what it does with its subgraphs. `region_call.h` has what its function
// sees, and `block_run.h` what propagation records of each subgraph.

#include "metatrace/ops/inferred.h"

#include <functional>

namespace metatrace {

class RegionCall;
struct Modes;

/// An index into a graph's `blocks`, as `Arg::graph` gives.
using BlockId = uint32_t;

struct Region {
  enum class Kind : uint8_t {
    /// An ordinary operator.
    None,
    /// It runs its one body once and returns the body's results, so a pass may inline it under the body's modes.
    Once,
    /// It runs one of its subgraphs.
    Branch,
    /// It runs its subgraphs any number of times.
    Loop,
    /// Its subgraphs run inside one kernel, and allocate nothing.
    Fused,
    /// It wraps a call of another operator. Its last three parameters are that operator's name, its positional
    /// arguments, and its others as `[name, value]`.
    Call,
  };

  Kind kind = Kind::None;
  /// Infers the results, with lists flattened. `Once` needs none, and then has `RegionCall::runBody`.
  std::function<std::vector<Inferred>(RegionCall&)> function = nullptr;
  /// For `Once`, the positions of the subgraph and of the list of its operands among the parameters.
  uint8_t body = 0;
  uint8_t operands = 1;
  /// The last parameter is a list that collects the remaining arguments.
  bool isVariadic = false;
  /// For `Once`, turns the node's modes into the body's, given the node's arguments as the graph has them. It may throw
  /// Unsupported. Null keeps the modes.
  std::function<void(std::span<const Arg> args, Modes& modes)> setModes = nullptr;

  explicit operator bool() const { return kind != Kind::None; }
};

/// The operator that a `Region::Kind::Call` with these arguments wraps.
inline std::string_view calleeIn(std::span<const Arg> args) { return args.last(3)[0].string(); }

}  // namespace metatrace
