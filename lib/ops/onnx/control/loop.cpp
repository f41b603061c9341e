// `Loop`. A short one whose course is known runs an iteration at a time. For any other, one run of the body at a
// symbolic index stands for all, once the claims about what it carries hold by induction.

#include "metatrace/symbolic/extremes.h"
#include "metatrace/symbolic/substitution.h"
#include "metatrace/symbolic/trip_count.h"
#include "metatrace/tensor/contents.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/strides.h"
#include "onnx/control/carried.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::onnx {
namespace {

constexpr int kMostAttempts = 32;

class Loop {
public:
  /// `state` is the condition, then the carried values.
  Loop(RegionCall& call, std::optional<SymInt> limit, Values state)
      : call_(call), env_(call.env()), limit_(limit), initial_(std::move(state)), starts_(goesOn(initial_, 0)),
        body_(call) {}

  /// Absent if it is long, or it cannot be told when it ends.
  std::optional<Values> unroll() {
    Values state = initial_;
    Values items;
    for (int64_t index = 0;; ++index) {
      const Truth truth = env_.prove(goesOn(state, index));
      if (truth == Truth::Unknown || (truth == Truth::True && !body_.mayUnroll(index + 1))) return std::nullopt;
      if (truth == Truth::False) {
        body_.noteUnrolled(index);
        return results(std::move(state), items, index);
      }
      const Values next = iterate(state, index);
      for (size_t i = 0; i < items.size(); ++i)
        if (!env_.tryRequire(areEqual(items[i].tensor()->sizes(), next[i].tensor()->sizes()), "stacked values agree"))
          throw ShapeError(fmt::format("it cannot stack {} and {}", *items[i].tensor(), *next[i].tensor()));
      items = next;
    }
  }

  Values generalize() {
    std::vector<Carried> carried;
    for (const Inferred& value : initial_) carried.emplace_back(env_, body_, value);
    const SymInt index = env_.newUnbacked({.min = 0}, "the loop's iteration");
    std::optional<Values> items;
    bool endsEarly = true;
    SymBool continues;
    auto attempt = [&] {
      if (limit_) env_.assume(index < *limit_, "the loop's length");
      Values state;
      for (const Carried& each : carried) state.push_back(each.after(index));
      Values made = iterate(state, index);
      continues = asBool(onlyElement(env_, state[0], DType::Bool));
      endsEarly = !limit_ || !env_.proves(continues);
      bool changes = false;
      for (size_t i = 0; i < carried.size(); ++i) changes |= carried[i].widen(state[i], index);
      if (!changes) items = std::move(made);
      return !changes;
    };
    for (int attempts = 0; !items; ++attempts) {
      if (attempts == kMostAttempts) throw Unsupported("what its body carries does not settle");
      if (call_.suppose(starts_, "the loop's body", attempt)) continue;
      body_.noteCount(0);
      return results(initial_, {}, 0);
    }

    const SymInt count = countIterations(endsEarly);
    const std::optional<TripCount> trips = endsEarly ? followCondition(continues, index) : TripCount{count, false};
    if (trips && boundOverData(env_, trips->count)) body_.noteCount(trips->count, trips->isUpperBound);
    Values state;
    for (const Carried& each : carried) state.push_back(each.after(count));
    // Only the runtime's own inference says what an empty stack holds.
    return results(std::move(state), items->empty() || env_.tryRequire(count >= 1, "the loop runs") ? *items : Values(),
                   count);
  }

private:
  SymBool goesOn(const Values& state, SymInt index) {
    return (limit_ ? index < *limit_ : true) & asBool(onlyElement(env_, state[0], DType::Bool));
  }

  /// Advances the state, and returns the values to stack.
  Values iterate(Values& state, SymInt index) {
    state.insert(state.begin(), scalarTensor(env_, index, DType::Int64));
    Values outputs = body_.run(std::move(state));
    if (outputs.size() < initial_.size()) throw InputError("a loop's body returns fewer values than it carries");
    Values items(outputs.begin() + std::ssize(initial_), outputs.end());
    if (!llvm::all_of(items, [](const Inferred& item) { return item.tensor(); }))
      throw ShapeError("it stacks tensors only");
    outputs.resize(initial_.size());
    state = std::move(outputs);
    return items;
  }

  SymInt countIterations(bool endsEarly) {
    constexpr std::string_view kMeaning = "the number of iterations";
    const SymInt most = select(starts_, limit_.value_or(0), 0);
    const SymInt plain = env_.proves(starts_ | (limit_.value_or(1) <= 0)) ? max(limit_.value_or(0), SymInt(0)) : most;
    auto isRaw = [&](SymInt symbol) { return !env_.asSymbol(symbol)->range.min; };
    if (!endsEarly && llvm::none_of(freeSymbols(plain), isRaw)) return plain;
    const SymInt count = env_.newUnbacked({.min = env_.proves(starts_) ? 1 : 0}, kMeaning);
    if (limit_) env_.assume(endsEarly ? count <= plain : count == plain, kMeaning);
    return count;
  }

  /// How often it runs, where iteration `index` is followed by another if `continues`.
  std::optional<TripCount> followCondition(SymBool continues, SymInt index) const {
    const LoopCounter counter{index, 0, 1};
    std::optional<TripCount> trips =
        countWhile(env_, continues, {&counter, 1}, [&](const SymScalar& formula) { return body_.isLocal(formula); });
    if (trips) trips->count += 1;
    // Exporters write the largest integer, of 32 or 64 bits, for no limit.
    const bool isLimited = limit_ && !env_.dependsOnData(*limit_) && !env_.proves(*limit_ >= INT32_MAX);
    if (!trips && !isLimited) return std::nullopt;
    if (!trips) trips = TripCount{*limit_, true};
    if (limit_ && env_.dependsOnData(*limit_))
      trips->isUpperBound = true;
    else if (limit_ && limit_->constant() != INT64_MAX)
      trips->count = min(trips->count, *limit_);
    if (env_.proves(starts_)) return trips;
    if (!env_.dependsOnData(starts_)) return TripCount{select(starts_, trips->count, 0), trips->isUpperBound};
    return TripCount{max(trips->count, SymInt(0)), true};
  }

  Values results(Values state, const Values& items, SymInt count) {
    state.erase(state.begin());
    for (const Inferred& item : items) {
      Dims sizes = item.tensor()->sizes();
      sizes.insertAt(0, count);
      for (SymInt& size : llvm::drop_begin(sizes))
        if (body_.isLocal(size)) size = env_.newUnbacked({.min = 0}, "a size of what a loop stacks");
      state.push_back(exact(packedTensor(env_, sizes, item.tensor()->dtype())));
    }
    while (items.empty() && state.size() < call_.outputs().size())
      state.push_back(call_.unknownResult("its body never runs, so what it stacks has no sizes"));
    return state;
  }

  RegionCall& call_;
  ShapeEnv& env_;
  std::optional<SymInt> limit_;
  Values initial_;
  SymBool starts_;
  Body body_;
};

Values runLoop(RegionCall& call) {
  ShapeEnv& env = call.env();
  for (const Arg& arg : call.args().first(3)) call.known(arg);
  std::optional<SymInt> limit;
  if (!call.arg(0).isNone()) limit = asInt(onlyElement(env, call.operand(call.arg(0)), DType::Int64));
  Values state = call.operands(call.arg(2).list());
  state.insert(state.begin(),
               call.arg(1).isNone() ? scalarTensor(env, SymBool(true), DType::Bool) : call.operand(call.arg(1)));
  Loop loop(call, limit, std::move(state));
  std::optional<Values> results = loop.unroll();
  return results ? std::move(*results) : loop.generalize();
}

}  // namespace

void registerLoop(RuleTable& rules) {
  rules
      .add("onnx.Loop.1",
           "(Tensor? M=None, Tensor? cond=None, Any[] v_initial=[], *, Any body, Any[] body_captures) -> Any[]")
      .region({Region::Kind::Loop, runLoop});
}

}  // namespace metatrace::onnx
