#pragma once

// The state of one live trace, and how it answers the questions that the running program asks about sizes.

#include "metatrace/analysis/reservation.h"
#include "metatrace/graph/tracer.h"
#include "metatrace/symbolic/evaluate.h"
#include "objects.h"
#include "trace/overwrites.h"

#include <unordered_map>
#include <unordered_set>

namespace metatrace::python {

/// What the Python half of the tracer provides.
struct Callbacks {
  /// Gives the program's current source line.
  nb::object where;
  /// Turns an argument that is no built-in Python value into a `Value`, a `SymNode` or an `Arg`.
  nb::object adapt;
  /// Turns a `SymNode` into PyTorch's symbolic number.
  nb::object toSymbolic;
  /// Likewise for a size that only PyTorch's C++ sees, which reads its own class faster than ours.
  nb::object toWrapperSize;
  /// Takes a `SymNode` that depends on data, and what the program does with it. Gives its plain value, and the reason
  /// for a guard that says so or else None. Raises Unsupported if the value cannot be had.
  nb::object settle;
};

class Recording : public std::enable_shared_from_this<Recording> {
public:
  Recording(std::shared_ptr<const RuleTable> rules, const Target& target, Callbacks callbacks);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { --liveCount; }

  /// Each traced tensor and symbolic number keeps its recording alive. The GIL guards the count.
  static inline size_t liveCount = 0;

  const std::shared_ptr<const RuleTable>& rules() const { return rules_; }
  bool isOpen() const { return isOpen_; }
  /// Ends the trace, and lets go of every Python object.
  void close();
  /// These three throw InputError once the trace has ended.
  Tracer& tracer();
  ShapeEnv& env() { return tracer().env(); }
  nb::object adapt(nb::handle object);

  /// A plain Python number for a constant, else PyTorch's symbolic one.
  nb::object toPython(const SymScalar& value, bool isLayout = false);
  nb::object toWrapperSize(SymInt size);

  /// The sizes at which the program is being run.
  Bindings& examples() { return examples_; }
  /// Throws ShapeError if a guard that is new since the last call fails there, as the real run would have.
  void checkExamples();

  /// The example's branch, as a guard.
  bool decide(SymBool condition);
  /// A branch that picks among operators with the same results, as a layout choice. The example's, unless one is given.
  bool choose(SymBool condition, std::optional<bool> branch = std::nullopt);
  /// Returns false if the condition fails at the example.
  bool require(SymBool condition, std::string_view reason = "the program checks it");
  int64_t freeze(SymInt value);
  double freeze(SymFloat value);

  /// For strides that the program reads. Throws Unsupported if those of the example's size-1 dimensions are not known.
  void requireExactStrides(const MetaTensor& tensor);
  /// PyTorch has seen strides. They are right only within the layout guards, so those become layout choices.
  void noteStridesRead() { hasReadStrides_ = true; }
  /// While set, the only code that runs is PyTorch's own version of an operator whose results' sizes are checked.
  bool isDecomposing = false;
  /// While set, no branch in PyTorch's C++ can change a result's sizes, as in the formula of a gradient.
  bool areSizesSettled = false;
  /// While set, the results of the code that runs are thrown away, so a plain integer costs no guard.
  bool isUnrecorded = false;
  /// Guards fix every size, so PyTorch is given plain ones.
  bool areSizesFixed = false;
  /// The newest error that reached the program. If that carries on, it takes a path that no guard describes.
  std::string lastError;
  Overwrites overwrites;
  /// The class of the tensors that need no callback to adapt them, unless the program has set their `requires_grad`.
  nb::object proxyClass;

  /// From now on CUDA's allocator follows the calls. `onFailure` gets the numbers of one that runs out of memory,
  /// and the operators that it calls.
  void followAllocator(nb::object onFailure);
  /// Brings it up to date with the calls whose operators are final.
  void advanceAllocator();
  /// Null unless it follows.
  std::unique_ptr<LiveAllocator> allocator;
  /// While it follows: the newest call has made symbols that depend on data, which the example may settle.
  bool hasNewSymbols = false;

  std::shared_ptr<const Graph> finish(const std::vector<Operand>& outputs);

  /// The text, after the program's current line.
  std::string at(std::string_view text) const;

private:
  template <class Plain, class Symbolic>
  Plain settle(Symbolic value, const char* what);

  std::shared_ptr<const RuleTable> rules_;
  Tracer tracer_;
  /// The tracer's, which the program's leftover sizes may outlive.
  ShapeEnv env_;
  Callbacks callbacks_;
  nb::object onFailure_;
  const Inference* followed_ = nullptr;
  Bindings examples_;
  std::unordered_map<const detail::Node*, nb::object> sizes_, wrapperSizes_;
  std::unordered_set<const detail::Node*> choices_;
  size_t checkedGuards_ = 0;
  bool hasReadStrides_ = false;
  bool isOpen_ = true;
};

/// A symbolic number, with the methods that PyTorch calls on the node of a `torch.SymInt`.
struct SymNode {
  std::shared_ptr<Recording> recording;
  SymScalar value;
  /// PyTorch computed it from strides, so a branch on it is a layout choice.
  bool isLayout = false;
};

/// A tensor of the graph. The program has dropped it when this goes.
struct Value {
  Value(std::shared_ptr<Recording> recording, Traced traced)
      : recording(std::move(recording)), traced(std::move(traced)) {
    this->recording->overwrites.hold(tensor());
  }
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;
  ~Value();

  const MetaTensor& tensor() const { return traced.tensor(); }

  std::shared_ptr<Recording> recording;
  Traced traced;
};

bool dependsOnData(const ShapeEnv& env, const SymScalar& value);

/// A `Value` for a tensor, a number, or None.
nb::object toPython(Recording& recording, Traced traced);

}  // namespace metatrace::python
