#pragma once

#include "metatrace/support/errors.h"
#include "metatrace/symbolic/sym_float.h"

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace metatrace {
namespace detail {
class Context;
}

enum class Truth : uint8_t { False, True, Unknown };

/// Inclusive bounds. An absent one is infinite.
struct Range {
  std::optional<int64_t> min = std::nullopt;
  std::optional<int64_t> max = std::nullopt;
};

/// `1 <= s0 <= 4096`.
std::string toString(const Range& range, std::string_view name);

/// What caused a guard or a symbol.
struct Origin {
  static constexpr uint32_t kNoNode = UINT32_MAX;
  /// The graph node, through which the operator, module and source line are found.
  uint32_t node = kNoNode;
  std::string reason = {};
};

struct Symbol {
  std::string name;
  SymInt value;
  /// As declared. Guards may narrow it; `ShapeEnv::range` gives the result.
  Range range;
  std::optional<int64_t> example;
  /// Its value depends on tensor data, so it is known only at run time.
  bool isUnbacked = false;
  Origin origin;
  /// It names a float, so `value` is only its identity.
  bool isFloat = false;
};

struct Guard {
  SymBool condition;
  Origin origin;
};

struct ShapeEnvOptions {
  /// `newSize` gives equal example sizes one symbol.
  bool duckSizing = false;
  /// `newSize` keeps example sizes of 0 and 1 as constants, and starts every other symbol at 2.
  bool specializeZeroOne = false;
};

/// What is known about the symbols of one trace. Within a scope facts only accumulate, so proofs stay true.
///
/// This is a shared handle: copies refer to one environment, which lives until the last copy goes. One must outlive
/// every SymInt made from its symbols. Use it from one thread at a time, since even a proof may create nodes.
class ShapeEnv {
public:
  /// Declaring one more throws Unsupported.
  static constexpr size_t kMostSymbols = 100'000;

  explicit ShapeEnv(ShapeEnvOptions options = {});

  /// Declares a symbol. Throws InputError if the range is empty, or the name is taken or is not a usable identifier.
  SymInt newSymbol(std::string name, Range range = {.min = 0}, std::optional<int64_t> example = std::nullopt,
                   Origin origin = {});
  /// A size `s0`, `s1`, ... for a dimension of a real tensor, subject to the options.
  SymInt newSize(int64_t example, Origin origin = {});
  /// A value `u0`, `u1`, ... that depends on tensor data, unless another name is given.
  SymInt newUnbacked(Range range = {.min = 0}, std::string_view reason = {}, std::string name = {});
  SymFloat newUnbackedFloat(std::string_view reason = {});

  const std::vector<Symbol>& symbols() const;
  /// Null if there is none. The pointer lasts until the next declaration.
  const Symbol* findSymbol(std::string_view name) const;
  /// The symbol that `value` is, or null if it is a constant or a larger formula.
  const Symbol* asSymbol(SymInt value) const;

  /// True or False only if that holds for every size the ranges and guards allow, 0 and 1 included.
  /// Unknown otherwise, and when the step budget runs out. Never records a guard, and never uses a layout guard.
  [[nodiscard]] Truth prove(SymBool claim) const {
    if (claim.isConstant()) return claim.isTrue() ? Truth::True : Truth::False;
    return proveSymbolic(claim);
  }
  [[nodiscard]] bool proves(SymBool claim) const { return prove(claim) == Truth::True; }

  /// For a condition without which the real operator would fail. Records it as a guard unless it
  /// is already proved. Throws ShapeError, and records nothing, if it can be refuted.
  void require(SymBool condition, std::string_view reason = {});
  /// As `require`, but returns false in place of throwing.
  [[nodiscard]] bool tryRequire(SymBool condition, std::string_view reason = {});

  /// Picks a branch: the proved one, else the example's, and records the choice as a guard.
  bool decide(SymBool condition, std::string_view reason = {});
  /// As `decide`, for a choice on which only strides, offsets or sharing hang. It records a layout guard.
  bool decideLayout(SymBool condition, std::string_view reason = {}) {
    return condition.isConstant() ? condition.isTrue() : decideSymbolicLayout(condition, reason);
  }
  /// Promises layouts only where `condition` holds, which may leave out the example.
  void limitLayout(SymBool condition, std::string_view reason = {});
  /// Freezes `value` at the example with a guard. Throws Unsupported if it depends on data.
  int64_t specialize(SymInt value, std::string_view reason = {});
  /// Turns the layout guards so far into guards. Call it before a stride or an offset is used as a number.
  /// Throws Unsupported if they leave out the example.
  void promoteLayoutGuards();

  /// Records something that is true by construction, such as `u0 <= s0*s1`. It needs no check, so it is no guard.
  void assume(SymBool fact, std::string_view reason = {});

  /// The value at the example sizes, recording nothing. A symbol with no example stands for the general case:
  /// a size in its range that is neither small nor equal to another.
  int64_t example(SymInt value) const { return value.isInline() ? value.inlineValue() : symbolicExample(value); }
  /// The branch that `decide` would take.
  bool likely(SymBool condition) const;

  Range range(SymInt value) const;
  /// Substitutes learned equalities and applies the rules again under today's facts.
  SymInt simplify(SymInt value) const;
  bool dependsOnData(SymInt value) const { return holdsUnbacked(value.node()); }
  bool dependsOnData(SymBool value) const { return holdsUnbacked(value.node()); }

  /// Where these and the ranges hold, dtypes and sizes are exact. Of the bounds on each side of a symbol, only the
  /// tightest is listed. Each list is in order of recording, and a guard may be undefined where an earlier one fails.
  const std::vector<Guard>& guards() const;
  const std::vector<Guard>& facts() const;
  /// Every guard, also the bounds that a later one tightened. It only grows within a scope, so a frontend can read what
  /// a call has added.
  const std::vector<Guard>& recordedGuards() const;
  /// Without those that the ranges, the guards and the other layout guards imply.
  std::vector<Guard> layoutGuards() const;

  /// Stands for the symbols, guards and facts as they are now: at equal revisions, every question has the same answer.
  uint64_t revision() const;

  /// Sets the node that later guards and unbacked symbols are charged to, and returns the one before.
  uint32_t setCurrentNode(uint32_t node);

  /// Reads a Python expression over this environment's symbols. Throws InputError.
  SymInt parse(std::string_view text) const;
  SymBool parseCondition(std::string_view text) const;

  /// An independent environment with the same symbols, guards and facts, for another thread.
  ShapeEnv fork() const;
  /// Rebuilds a formula of another environment here. Symbols that came through `fork` or an earlier import keep their
  /// identity; others are declared, under a new name if theirs is taken. The other environment is only read.
  SymInt import(SymInt value);
  SymBool import(SymBool value);
  SymFloat import(SymFloat value);

  bool isSameAs(const ShapeEnv& other) const { return context_ == other.context_; }
  detail::Context& context() const { return *context_; }

private:
  bool holdsUnbacked(const detail::Node* node) const;
  Truth proveSymbolic(SymBool claim) const;
  bool decideSymbolicLayout(SymBool condition, std::string_view reason);
  int64_t symbolicExample(SymInt value) const;

  std::shared_ptr<detail::Context> context_;
};

/// Supposes `premise` while it lives, as inside one branch of a `cond`. Scopes nest.
class FactScope {
public:
  /// Throws ShapeError if the premise can be refuted.
  FactScope(const ShapeEnv& env, SymBool premise);
  FactScope(const FactScope&) = delete;
  FactScope& operator=(const FactScope&) = delete;
  /// Unless committed, forgets everything recorded inside.
  ~FactScope();

  /// Ends the scope. Each guard and fact recorded inside leaves it as `not premise or guard`.
  void commit();

private:
  void leave();

  ShapeEnv env_;
  SymBool premise_;
  size_t guards_, layoutGuards_, facts_;
  bool isOpen_ = true;
};

}  // namespace metatrace
