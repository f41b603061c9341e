#pragma once

// The operators that take subgraphs. Unlike a rule, one sees the node and may run blocks.

#include "interpreter.h"
#include "metatrace/tensor/modes.h"

namespace metatrace {

struct ControlOperator {
  enum class Arguments : uint8_t {
    Fixed,
    /// The last parameter is a list that collects the remaining arguments.
    Variadic,
    /// The last three are an operator's name, its positional arguments, and its others as `[name, value]`. That
    /// operator's rule, if it has one, is the node's.
    Call,
  };

  std::string_view name;
  Schema schema;
  Arguments arguments;
  std::vector<Inferred> (*run)(Interpreter& interpreter, const Node& node);
};

std::span<const ControlOperator> controlOperators();
/// Null if there is none of that name.
const ControlOperator* findControlOperator(std::string_view name);

std::vector<Inferred> runCond(Interpreter& interpreter, const Node& node);
std::vector<Inferred> runWithGradMode(Interpreter& interpreter, const Node& node);
std::vector<Inferred> runWithAutocast(Interpreter& interpreter, const Node& node);
std::vector<Inferred> runInvokeSubgraph(Interpreter& interpreter, const Node& node);
std::vector<Inferred> runWhileLoop(Interpreter& interpreter, const Node& node);
std::vector<Inferred> runScan(Interpreter& interpreter, const Node& node);
std::vector<Inferred> runMap(Interpreter& interpreter, const Node& node);
std::vector<Inferred> runAssociativeScan(Interpreter& interpreter, const Node& node);
std::vector<Inferred> runAutoFunctionalized(Interpreter& interpreter, const Node& node);
std::vector<Inferred> runAutoFunctionalizedV2(Interpreter& interpreter, const Node& node);
std::vector<Inferred> runWithEffects(Interpreter& interpreter, const Node& node);
std::vector<Inferred> runFlexAttention(Interpreter& interpreter, const Node& node);
std::vector<Inferred> runFlexAttentionBackward(Interpreter& interpreter, const Node& node);

/// The first result of a built-in operator, given its positional arguments.
Result callBuiltin(ShapeEnv& env, std::string_view op, std::initializer_list<Arg> args);

inline Inferred exact(Result result) { return {std::move(result), Inferred::Status::Exact}; }

/// The modes inside `torch.autocast(device, dtype, isEnabled)`.
Modes withAutocastOn(Modes modes, std::string_view device, std::optional<DType> dtype, bool isEnabled);

/// The condition under which `cond` takes its first branch.
SymBool truthOfPredicate(ShapeEnv& env, const Inferred& predicate);

}  // namespace metatrace
