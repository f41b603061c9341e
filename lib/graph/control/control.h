#pragma once

// The operators that take subgraphs. Unlike a rule, one sees the node and may run blocks.

#include "interpreter.h"
#include "metatrace/tensor/modes.h"

namespace metatrace {

struct ControlOperator {
  std::string_view name;
  Schema schema;
  /// The last parameter is a list that collects the remaining arguments.
  bool isVariadic;
  std::vector<Inferred> (*run)(Interpreter& interpreter, const Node& node);
};

std::span<const ControlOperator> controlOperators();
/// Null if there is none of that name.
const ControlOperator* findControlOperator(std::string_view name);

std::vector<Inferred> runCond(Interpreter& interpreter, const Node& node);
std::vector<Inferred> runWithGradMode(Interpreter& interpreter, const Node& node);
std::vector<Inferred> runWithAutocast(Interpreter& interpreter, const Node& node);

/// The modes inside `torch.autocast(device, dtype, isEnabled)`.
Modes withAutocastOn(Modes modes, std::string_view device, std::optional<DType> dtype, bool isEnabled);

/// The condition under which `cond` takes its first branch.
SymBool truthOfPredicate(ShapeEnv& env, const Inferred& predicate);

}  // namespace metatrace
