#include "metatrace/symbolic/trip_count.h"

#include "metatrace/symbolic/substitution.h"
#include "node.h"

namespace metatrace {
namespace detail {
namespace {

class TripCounter {
public:
  using Varies = std::function<bool(const SymScalar&)>;

  TripCounter(const ShapeEnv& env, std::span<const LoopCounter> counters, const Varies& varies)
      : env_(env), varies_(varies), first_(env), next_(env) {
    for (const LoopCounter& counter : counters) {
      first_.bind(counter.symbol, counter.initial);
      next_.bind(counter.symbol, counter.symbol + counter.step);
    }
  }

  std::optional<TripCount> count(SymBool condition) {
    add(condition);
    if (!least_) return std::nullopt;
    return TripCount{select(invariant_, *least_, 0), isUpperBound_};
  }

private:
  void add(SymBool condition) {
    const Node* node = condition.node();
    if (condition.isFalse()) {
      least_ = 0;
    } else if (node && node->kind == Kind::And) {
      for (size_t i = 0; i < node->count; ++i) add(node->boolAt(i));
    } else if (!node || !varies_(condition)) {
      invariant_ &= condition;
    } else if (const std::optional<SymBool> inner = conditionInside(*node)) {
      add(*inner);
    } else if (const std::optional<SymInt> failure = firstFailure(*node)) {
      least_ = min(least_.value_or(*failure), *failure);
    } else {
      isUpperBound_ = true;
    }
  }

  /// The `c` of `(1 if c else 0) != 0`, which is how an operator on boolean tensors reads an element.
  static std::optional<SymBool> conditionInside(const Node& test) {
    const Node* choice = isComparison(test.kind) ? nodeOfKind(test.intAt(0), Kind::Select) : nullptr;
    if (!choice || !choice->intAt(1).isConstant() || !choice->intAt(2).isConstant()) return std::nullopt;
    auto passes = [&](SymInt value) {
      if (test.kind == Kind::AtLeast) return value >= test.value;
      if (test.kind == Kind::AtMost) return value <= test.value;
      return test.kind == Kind::Equal ? value == test.value : value != test.value;
    };
    return (choice->boolAt(0) & passes(choice->intAt(1))) | ((!choice->boolAt(0)) & passes(choice->intAt(2)));
  }

  std::optional<SymInt> firstFailure(const Node& comparison) {
    if (!isComparison(comparison.kind) || comparison.kind == Kind::Equal) return std::nullopt;
    const SymInt excess = comparison.intAt(0) - comparison.value;
    const SymInt slack = comparison.kind == Kind::AtMost ? -excess : excess;
    const SymInt initial = first_(slack);
    const SymInt loss = slack - next_(slack);
    if (varies_(initial) || varies_(loss)) return std::nullopt;
    if (comparison.kind != Kind::NotEqual) {
      if (!env_.proves(loss > 0)) return std::nullopt;
      const SymInt count = floorDiv(initial, loss) + 1;
      return env_.proves(count >= 0) ? count : max(count, SymInt(0));
    }
    if (!env_.proves(loss != 0)) return std::nullopt;
    const SymInt count = floorDiv(initial, loss);
    return env_.proves((count >= 0) & (count * loss == initial)) ? std::optional(count) : std::nullopt;
  }

  const ShapeEnv& env_;
  const Varies& varies_;
  Substitution first_, next_;
  SymBool invariant_ = true;
  std::optional<SymInt> least_;
  bool isUpperBound_ = false;
};

}  // namespace
}  // namespace detail

std::optional<TripCount> countWhile(const ShapeEnv& env, SymBool condition, std::span<const LoopCounter> counters,
                                    const std::function<bool(const SymScalar&)>& varies) {
  try {
    return detail::TripCounter(env, counters, varies).count(condition);
  } catch (const ShapeError&) {
    return std::nullopt;  // A formula overflows 64 bits.
  }
}

}  // namespace metatrace
