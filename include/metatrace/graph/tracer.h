#pragma once

#include "metatrace/graph/graph.h"

namespace metatrace {

/// A value of the graph that a Tracer is building, with what was inferred about it.
class Traced {
public:
  Traced(ValueId id, Result result) : id_(id), result_(std::move(result)) {}

  ValueId id() const { return id_; }
  const Result& result() const { return result_; }
  /// Each throws InputError if the value is of another kind.
  const MetaTensor& tensor() const;
  SymScalar scalar() const;
  SymInt size(int64_t dim) const { return tensor().size(dim); }

private:
  ValueId id_;
  Result result_;
};

/// An argument as it is written in C++: a traced value, a number, a formula, a string, an enumerator, `std::nullopt`
/// or a `list`.
class Operand {
public:
  Operand(std::nullopt_t) {}
  Operand(const Traced& value) : arg_(Arg::ofValue(value.id())) {}
  template <std::integral Int>
  Operand(Int value) : arg_(Arg::ofScalar(std::conditional_t<std::same_as<Int, bool>, SymBool, SymInt>(value))) {}
  Operand(double value) : arg_(SymFloat(value)) {}
  Operand(const char* text) : Operand(std::string(text)) {}
  Operand(std::string text) : arg_(std::string_view()), text_(std::move(text)) {}
  template <class T>
  requires(!std::is_arithmetic_v<T> && !std::is_pointer_v<T> && std::is_constructible_v<Arg, T>) Operand(T value)
      : arg_(value) {}

  friend Operand list(std::vector<Operand> items);
  /// Passes an argument by name.
  friend Operand named(std::string name, Operand value);

private:
  friend class Tracer;

  Arg arg_;
  std::string name_, text_;
  std::vector<Operand> items_;
};

Operand list(std::vector<Operand> items);
Operand named(std::string name, Operand value);

/// Builds a graph from ordinary calls, and infers each result at once, so that a frontend can look at sizes as it goes.
/// Calls run as under `torch.no_grad()`. One that throws adds nothing to the graph.
class Tracer {
public:
  using Body = std::function<std::vector<Traced>(const std::vector<Traced>& operands)>;

  explicit Tracer(const RuleTable& rules = RuleTable::builtin());
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer();

  /// Declare the inputs' symbols here. What the frontend requires or decides here becomes a guard of the graph.
  ShapeEnv& env();

  /// Contiguous tensors. Inputs are declared outside any subgraph.
  Traced input(std::string_view name, const Dims& sizes, DType dtype = DType::Float32, Device device = {});
  Traced weight(std::string_view name, const Dims& sizes, DType dtype = DType::Float32, Device device = {});
  Traced input(std::string_view name, const TensorRecord& record, Input::Kind kind);

  /// The module path and source line of the nodes that follow.
  void setLocation(Location location);

  /// Throws ShapeError if eager would refuse the call, Unsupported if it cannot be inferred, and InputError if the
  /// arguments do not fit the schema or, for `call`, if the operator does not have exactly one result.
  Traced call(std::string_view op, const std::vector<Operand>& args);
  std::vector<Traced> callAll(std::string_view op, const std::vector<Operand>& args);

  /// Each body is traced once into a subgraph, and may use only its operands.
  std::vector<Traced> cond(const Operand& predicate, const Body& whenTrue, const Body& whenFalse,
                           const std::vector<Traced>& operands);
  std::vector<Traced> withGradEnabled(bool isEnabled, const Body& body, const std::vector<Traced>& operands);
  std::vector<Traced> withAutocast(DeviceType device, DType dtype, const Body& body,
                                   const std::vector<Traced>& operands);

  /// The tracer is of no use afterwards.
  std::shared_ptr<const Graph> finish(const std::vector<Traced>& outputs);

private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace metatrace
