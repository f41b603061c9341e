#pragma once

// One run of a loop's body that stands for every iteration.
//
// The body first runs on the initial sizes and integers. Each one that it does not give back becomes an unbacked
// symbol, with the bounds that the body keeps, and the body runs again, until what it returns is covered by what it was
// given. Only that last run leaves guards. A symbol made during it is local: it has another value in each iteration, so
// no result of the loop holds it.

#include "metatrace/ops/region_call.h"
#include "metatrace/symbolic/trip_count.h"

#include <llvm/ADT/STLFunctionalExtras.h>

namespace metatrace::aten {

class Iteration {
public:
  using Values = std::vector<Inferred>;

  struct Course {
    /// Whether the body runs at all.
    SymBool starts = true;
    /// Whether it runs a second time. Absent if only data says.
    std::optional<SymBool> repeats = std::nullopt;
    /// Where the body leaves the condition under which its iteration runs, if `trips` is to be found from that.
    const SymBool* condition = nullptr;
  };

  /// Throws Unsupported if autograd would record the node, or loops are nested too deep.
  explicit Iteration(RegionCall& call);
  Iteration(const Iteration&) = delete;
  Iteration& operator=(const Iteration&) = delete;
  /// If an exception ends it, the body's values are forgotten, since they may be the first iteration's alone.
  ~Iteration();

  /// The node's operands that are tensors.
  const Values& operands() const { return operands_; }

  /// This iteration's item of each tensor, along their first dimensions, whose size is `length`. Call it in the body.
  Values itemsOf(std::span<const Inferred> tensors, SymInt length);

  /// `body` takes the carried values, and returns the next ones, followed by any others. The result has the carried
  /// values of the last iteration, and the others of the first. It is empty if the body never runs, or always fails.
  std::optional<Values> run(std::span<const Inferred> initial, Course course, llvm::function_ref<Values(Values)> body);
  /// After `run` with a condition, how often the body runs. It is known where the condition compares carried integers,
  /// sizes or one-element tensors that change by fixed steps.
  std::optional<TripCount> trips() const { return trips_; }

private:
  struct Carried;
  class Renaming;

  bool isLocal(const SymScalar& formula) const { return call_.isLocal(formula); }
  void addOperands(std::span<const Arg> args);
  void noteWrites();
  std::optional<Values> settle(std::vector<Carried>& carried, SymBool premise, llvm::function_ref<Values(Values)> body);
  void checkOutputs(const Values& inputs, const Values& outputs) const;
  bool widen(Carried& carried, const Inferred& next);
  void countTrips(const std::vector<Carried>& carried, const Values& outputs);
  Dims stridesAt(const TensorMeta& meta, const Dims& sizes) const;
  Values resultsOf(const std::vector<Carried>& carried, const Values& inputs, Values outputs);

  RegionCall& call_;
  ShapeEnv& env_;
  Values operands_;
  int exceptions_ = std::uncaught_exceptions();
  std::optional<SymInt> index_;
  /// Null once the iterations are counted.
  const SymBool* condition_ = nullptr;
  std::optional<TripCount> trips_;
  /// The body may write to its inputs, so nothing is known about their data.
  bool writes_ = false;
};

}  // namespace metatrace::aten
