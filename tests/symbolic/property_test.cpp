// The engine against plain evaluation, on random formulas under random guards.

#include "metatrace/symbolic/evaluate.h"
#include "metatrace/symbolic/parser.h"
#include "metatrace/symbolic/printer.h"
#include "metatrace/symbolic/substitution.h"
#include "random_tree.h"

#include <doctest/doctest.h>

#include <algorithm>

namespace metatrace::test {
namespace {

constexpr size_t kPointCount = 250;
constexpr size_t kMostPointsChecked = 40;

bool holdsAt(const Tree& condition, const Point& point) {
  const std::optional<Value> value = valueAt(condition, point);
  return value && value->integer != 0;
}

Bindings bindingsOf(const Point& point) {
  Bindings bindings;
  for (size_t i = 0; i < kSymbolCount; ++i) bindings[kSymbolNames[i]] = point[i];
  return bindings;
}

bool hasValue(const SymScalar& formula, const Bindings& at, Value expected) {
  if (const auto* real = std::get_if<SymFloat>(&formula)) return evaluate(*real, at) == expected.real;
  if (const auto* integer = std::get_if<SymInt>(&formula)) return evaluate(*integer, at) == expected.integer;
  return evaluate(std::get<SymBool>(formula), at) == (expected.integer != 0);
}

/// One environment, with the conditions put on it and the sample points that satisfy them.
class Trial {
public:
  Trial(uint64_t seed, bool usesHugeLiterals)
      : random_(seed), maker_(random_, usesHugeLiterals), mayOverflow_(usesHugeLiterals),
        log_("METATRACE_SEED=" + std::to_string(seed)) {
    declareSymbols();
    samplePoints();
    frames_.push_back({nullptr, {}, {}, points_});
  }

  /// Scopes must end innermost first.
  ~Trial() {
    while (!frames_.empty()) frames_.pop_back();
  }

  void checkRandomFormulas(int depth) {
    const Tree number = maker_.integer(depth);
    check(number);
    check(maker_.condition(depth - 1));
    if (random_.oneIn(3)) check(maker_.real(depth - 1));
    checkTightClaims(number);
    checkTightClaims({Op::Subtract, {maker_.integer(2), maker_.integer(2)}});
  }

  void changeFacts() {
    if (frames_.size() > 1 && random_.oneIn(3)) return leaveScope();
    const Tree condition = randomGuard();
    const std::optional<SymScalar> built = tryBuild(condition);
    if (!built) return;
    if (random_.oneIn(4)) return enterScope(condition, asBool(*built));
    if (random_.oneIn(8)) {
      log_ += "\n  layout " + textOf(condition);
      env_.decideLayout(asBool(*built));
    } else if (random_.oneIn(8)) {
      record(env_.decide(asBool(*built)) ? condition : Tree{Op::Not, {condition}});
    } else {
      record(env_.tryRequire(asBool(*built)) ? condition : Tree{Op::Not, {condition}});
    }
  }

  /// The guards, here and in a fork, accept exactly the points that the required conditions do.
  void checkGuards() {
    while (frames_.size() > 1) leaveScope();
    const ShapeEnv fork = env_.fork();
    for (size_t i = 0; i < points_.size(); i += 3) {
      std::optional<Value> expected = Value{1};
      for (const Tree& condition : frames_[0].required)
        if (expected && expected->integer != 0) expected = valueAt(condition, points_[i]);
      if (!expected) continue;
      const Bindings at = bindingsOf(points_[i]);
      auto passes = [&](const Guard& guard) { return evaluate(guard.condition, at); };
      for (const auto* guards : {&env_.recordedGuards(), &fork.recordedGuards()})
        if (std::ranges::all_of(*guards, passes) != (expected->integer != 0))
          fail("the guards differ from the conditions", points_[i]);
    }
  }

private:
  struct Frame {
    std::unique_ptr<FactScope> scope;
    Tree premise;
    std::vector<Tree> required;
    std::vector<Point> allowed;
  };

  void fail(const std::string& problem, const Point& point) const {
    std::string text = log_ + "\n" + problem + "\n  at";
    for (const auto& [name, value] : bindingsOf(point)) text += " " + name + "=" + std::to_string(value);
    FAIL(text);
  }

  void declareSymbols() {
    const bool hasExamples = random_.oneIn(2);
    for (size_t i = 0; i < kSymbolCount; ++i) {
      ranges_[i] = i + 1 < kSymbolCount ? random_.pick<Range>({{0}, {0}, {1}, {1}, {2}, {0, 4}, {1, 12}, {3, 100}})
                                        : random_.pick<Range>({{}, {-9, 9}, {-3}, {std::nullopt, 2}, {0}});
      anchor_[i] = randomValue(i);
      symbols_[i] = env_.newSymbol(kSymbolNames[i], ranges_[i], hasExamples ? anchor_[i] : std::optional<int64_t>());
      auto bound = [](std::optional<int64_t> end) { return end ? std::to_string(*end) : ""; };
      log_ += std::string(" ") + kSymbolNames[i] + "=" + bound(ranges_[i].min) + ".." + bound(ranges_[i].max);
    }
  }

  /// Often 0, 1, 2 or a bound.
  int64_t randomValue(size_t symbol) {
    const int64_t reach = random_.pick<int64_t>({2, 2, 5, 5, 12, 12, 40, 130});
    const Range& range = ranges_[symbol];
    const int64_t lo = std::max(range.min.value_or(-reach), -reach);
    return std::min(random_.between(lo, std::max(lo, 0L) + reach), range.max.value_or(INT64_MAX));
  }

  /// Most guards hold at the anchor, so half of the points stay near it.
  void samplePoints() {
    for (size_t k = 0; k < kPointCount; ++k) {
      Point point = anchor_;
      for (size_t i = 0; i < kSymbolCount && k > 0; ++i)
        if (k % 2 == 0 || random_.oneIn(2)) point[i] = randomValue(i);
      points_.push_back(point);
    }
  }

  Tree randomGuard() {
    if (random_.oneIn(4)) {
      const Tree any = maker_.condition(2);
      return holdsAt(any, anchor_) || random_.oneIn(8) ? any : Tree{Op::Not, {any}};
    }
    Tree quantity = random_.oneIn(3) ? maker_.symbol() : maker_.integer(2);
    const bool isCongruence = random_.oneIn(4);
    quantity = isCongruence ? Tree{Op::Mod, {quantity, literal(random_.pick<int64_t>({2, 3, 4, 8}))}}
                            : Tree{Op::Subtract, {quantity, maker_.integer(static_cast<int>(random_.between(0, 2)))}};
    const Tree value = literal(static_cast<int64_t>(valueAt(quantity, anchor_).value_or(Value()).integer));
    if (isCongruence || random_.oneIn(3)) return {Op::Equal, {quantity, value}};
    return random_.oneIn(2) ? Tree{Op::AtMost, {quantity, value}} : Tree{Op::AtMost, {value, quantity}};
  }

  void keepWhere(const Tree& condition) {
    std::erase_if(frames_.back().allowed, [&](const Point& point) { return !holdsAt(condition, point); });
  }

  void record(const Tree& condition) {
    log_ += "\n  require " + textOf(condition);
    frames_.back().required.push_back(condition);
    keepWhere(condition);
  }

  void enterScope(const Tree& premise, SymBool built) {
    if (env_.prove(built) == Truth::False) return;
    log_ += "\n  suppose " + textOf(premise);
    frames_.push_back({std::make_unique<FactScope>(env_, built), premise, {}, frames_.back().allowed});
    keepWhere(premise);
  }

  void leaveScope() {
    const Frame frame = std::move(frames_.back());
    frames_.pop_back();
    log_ += "\n  leave";
    if (random_.oneIn(2)) return;
    frame.scope->commit();
    for (const Tree& condition : frame.required) record({Op::Or, {{Op::Not, {frame.premise}}, condition}});
  }

  std::span<const Point> checkedPoints() const {
    const std::vector<Point>& allowed = frames_.back().allowed;
    return {allowed.data(), std::min(allowed.size(), kMostPointsChecked)};
  }

  /// The engine may refuse only a formula that overflows, or has a part with no value anywhere.
  std::optional<SymScalar> tryBuild(const Tree& tree) {
    try {
      return build(tree, symbols_);
    } catch (const ShapeError& error) {
      for (const Point& point : checkedPoints())
        if (!mayOverflow_ && isDefinedThroughout(tree, point)) fail(textOf(tree) + ": " + error.what(), point);
      return std::nullopt;
    }
  }

  /// Claims at the very edge of what the sample points allow, which are the likeliest to be proved wrongly.
  void checkTightClaims(const Tree& tree) {
    std::vector<int64_t> values;
    for (const Point& point : checkedPoints())
      if (const std::optional<Value> value = valueAt(tree, point))
        values.push_back(static_cast<int64_t>(value->integer));
    if (values.empty()) return;
    const auto [least, most] = std::ranges::minmax_element(values);
    check({Op::Less, {literal(*least), tree}}, false);
    check({Op::Less, {tree, literal(*most)}}, false);
    check({Op::Equal, {tree, literal(values.front())}}, false);
  }

  /// The formula as built, simplified, read back from its text, and imported into a new environment.
  std::vector<SymScalar> variantsOf(const SymScalar& built, const ShapeEnv& other) {
    std::vector<SymScalar> variants{built};
    if (const auto* integer = std::get_if<SymInt>(&built)) variants.emplace_back(env_.simplify(*integer));
    try {
      Printer printer(SIZE_MAX);
      variants.push_back(
          parseExpression(printer.print(built), [&](auto name) { return env_.findSymbol(name)->value; }));
      variants.push_back(Substitution(other)(built));
    } catch (const Error&) {
      if (!mayOverflow_) throw;
    }
    return variants;
  }

  void check(const Tree& tree, bool checksVariants = true) {
    const std::optional<SymScalar> built = tryBuild(tree);
    if (!built) return;
    INFO(log_, "\n", textOf(tree));
    const ShapeEnv other;
    const std::vector<SymScalar> variants = checksVariants ? variantsOf(*built, other) : std::vector{*built};
    const auto* claim = std::get_if<SymBool>(&*built);
    const Truth truth = claim ? env_.prove(*claim) : Truth::Unknown;
    const Range range = std::holds_alternative<SymInt>(*built) ? env_.range(asInt(*built)) : Range();

    for (const Point& point : checkedPoints()) {
      const std::optional<Value> expected = valueAt(tree, point);
      if (!expected) continue;
      if (truth == (expected->integer != 0 ? Truth::False : Truth::True)) fail("a wrong proof", point);
      if (expected->integer < range.min.value_or(INT64_MIN) || expected->integer > range.max.value_or(INT64_MAX))
        fail("outside the range of " + toString(*built), point);
      const Bindings at = bindingsOf(point);
      for (const SymScalar& variant : variants) {
        try {
          if (!hasValue(variant, at, *expected)) fail("differs from " + toString(variant), point);
        } catch (const ShapeError&) {
          if (!mayOverflow_) fail("no value for " + toString(variant), point);
        }
      }
    }
  }

  Random random_;
  TreeMaker maker_;
  bool mayOverflow_;
  std::string log_;
  ShapeEnv env_;
  Symbols symbols_;
  std::array<Range, kSymbolCount> ranges_;
  Point anchor_{};
  std::vector<Point> points_;
  std::vector<Frame> frames_;
};

TEST_CASE("random formulas keep their values, ranges and truth") {
  for (const uint64_t seed : seeds(500)) Trial(seed, false).checkRandomFormulas(4);
}

TEST_CASE("random formulas with literals near 64 bits are right or refused") {
  for (const uint64_t seed : seeds(200)) {
    Trial trial(seed, true);
    trial.checkRandomFormulas(3);
    trial.changeFacts();
    trial.checkRandomFormulas(3);
  }
}

TEST_CASE("random guards and scopes teach only what follows from them") {
  for (const uint64_t seed : seeds(150)) {
    INFO("METATRACE_SEED=", seed);
    Trial trial(seed, false);
    for (int step = 0; step < 5; ++step) {
      trial.changeFacts();
      trial.checkRandomFormulas(3);
    }
    trial.checkGuards();
  }
}

}  // namespace
}  // namespace metatrace::test
