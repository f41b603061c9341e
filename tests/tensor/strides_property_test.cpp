// The stride algebra on random symbolic layouts, against eager's laws at many fixed sizes.

#include "eager_strides.h"
#include "metatrace/symbolic/evaluate.h"
#include "metatrace/tensor/strides.h"
#include "support/seeds.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>

namespace metatrace::test {
namespace {

constexpr const char* kNames[] = {"a", "b", "c"};
constexpr size_t kPointCount = 24;

eager::List valuesAt(const Dims& dims, const Bindings& point) {
  eager::List values;
  for (const SymInt dim : dims) values.push_back(evaluate(dim, point));
  return values;
}

std::string textOf(const eager::List& list) { return toString(Ints(list)); }
std::string textOf(const MetaTensor& tensor) { return toString(tensor.sizes()) + ":" + toString(tensor.strides()); }

/// A symbolic tensor, and the strides that eager has for it at each point. Those of an empty tensor mean nothing.
struct Tracked {
  MetaTensor tensor;
  std::vector<eager::List> strides;
};

class Trial {
public:
  /// With fixed sizes there is one point, and nothing may be guarded.
  Trial(uint64_t seed, bool hasFixedSizes) : random_(seed), log_("METATRACE_SEED=" + std::to_string(seed)) {
    const bool hasExamples = hasFixedSizes || !random_.oneIn(3);
    points_.resize(hasFixedSizes ? 1 : kPointCount);
    for (const char* name : kNames) {
      const int64_t least = random_.pick({0, 0, 1, 1, 2});
      const int64_t example = std::max<int64_t>(least, random_.pick({0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5, 6, 7}));
      symbols_.push_back(hasFixedSizes
                             ? SymInt(example)
                             : env_.newSymbol(name, {least}, hasExamples ? example : std::optional<int64_t>()));
      for (Bindings& point : points_)
        point[name] = std::max<int64_t>(least, random_.pick({0, 1, 1, 1, 2, 2, 2, 3, 3, 4}));
      points_[0][name] = example;
      log_ +=
          std::string(" ") + name + ">=" + std::to_string(least) + (hasExamples ? "~" + std::to_string(example) : "");
    }
    mustCoverExample_ = hasExamples;
  }

  void run() {
    Dims sizes;
    for (int64_t rank = random_.pick({0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 5}); rank > 0; --rank)
      sizes.push_back(randomSize());
    Tracked current = randomLayout(sizes);
    for (int step = 0; step < 4; ++step) {
      if (step > 0 && random_.oneIn(2)) current = permuted(current);
      checkQuestions(current);
      const int64_t choice = random_.between(0, 3);
      current = choice == 0 ? preserved(current) : choice == 1 ? viewed(current) : elementwise(current);
      log_ += " -> " + textOf(current.tensor) + ", exact if " + toString(current.tensor.meta().hasExactUnitStrides);
      checkStrides(current);
    }
    if (!env_.guards().empty()) fail("a size guard was recorded", 0);
  }

private:
  void fail(const std::string& problem, size_t point) const {
    std::string text = log_ + "\n" + problem + " at";
    for (const auto& [name, value] : points_[point]) text += " " + name + "=" + std::to_string(value);
    for (const Guard& guard : env_.layoutGuards()) text += "\n  layout guard " + toString(guard.condition);
    FAIL(text);
  }

  SymInt randomSize() {
    const SymInt symbol = symbols_[random_.between(0, 2)];
    if (random_.oneIn(8)) return random_.pick({2 * symbol, symbol + 1, floorDiv(symbol + 1, 2)});
    return random_.oneIn(2) ? symbol : random_.pick({1, 1, 2, 3});
  }

  Ints randomOrder(size_t rank) {
    Ints order(rank);
    for (size_t i = 0; i < rank; ++i) order[i] = static_cast<int64_t>(rank - 1 - i);
    if (rank >= 4 && random_.oneIn(2)) return rank == 4 ? Ints{1, 3, 2, 0} : Ints{1, 4, 3, 2, 0};
    if (random_.oneIn(3)) return order;
    for (size_t i = 1; i < rank; ++i) std::swap(order[i], order[random_.between(0, static_cast<int64_t>(i))]);
    return order;
  }

  Tracked track(const Dims& sizes, const Strides& strides) const {
    return {denseTensor(env_, sizes, strides, DType::Float32), std::vector<eager::List>(points_.size())};
  }

  /// Dense in some order, with some dimensions expanded, stepped over, or cut from longer ones.
  Tracked randomLayout(const Dims& sizes) {
    const bool isDense = random_.oneIn(2);
    Dims strides(sizes.size());
    SymInt next = 1;
    for (const int64_t dim : randomOrder(sizes.size())) {
      if (!isDense && random_.oneIn(6)) continue;
      if (!isDense && random_.oneIn(8)) next *= 2;
      strides[dim] = next;
      next *= !isDense && random_.oneIn(4) ? sizes[dim] + randomSize() : sizes[dim];
      if (sizes[dim].isSameAs(1) && random_.oneIn(3)) strides[dim] = randomSize();
    }
    Tracked result = track(sizes, {strides});
    for (size_t i = 0; i < points_.size(); ++i) result.strides[i] = valuesAt(strides, points_[i]);
    log_ += "\n  new " + textOf(result.tensor);
    return result;
  }

  eager::Tensor fixed(const Tracked& x, size_t point) const {
    return {valuesAt(x.tensor.sizes(), points_[point]), x.strides[point]};
  }

  /// The points where the tensor has elements and every layout guard holds.
  std::vector<size_t> coveredPoints(const Tracked& x) const {
    const std::vector<Guard> guards = env_.layoutGuards();
    std::vector<size_t> covered;
    for (size_t i = 0; i < points_.size(); ++i) {
      if (evaluate(x.tensor.numel(), points_[i]) == 0) continue;
      auto holds = [&](const Guard& guard) { return evaluate(guard.condition, points_[i]); };
      if (std::ranges::all_of(guards, holds))
        covered.push_back(i);
      else if (i == 0 && mustCoverExample_)
        fail("a layout guard rules the example out", i);
    }
    return covered;
  }

  void checkStrides(const Tracked& x) const {
    for (const size_t i : coveredPoints(x)) {
      const auto [sizes, expected] = fixed(x, i);
      const eager::List actual = valuesAt(x.tensor.strides(), points_[i]);
      const bool isExact = evaluate(x.tensor.meta().hasExactUnitStrides, points_[i]);
      if (i == 0 && mustCoverExample_ && !isExact) fail("the example's unit strides are not exact", i);
      for (size_t dim = 0; dim < sizes.size(); ++dim)
        if (actual[dim] != expected[dim] && (isExact || sizes[dim] != 1))
          fail(textOf(actual) + " where eager has " + textOf(expected), i);
    }
  }

  void checkQuestions(const Tracked& x) {
    const MemoryFormat channelsLast = x.tensor.rank() == 5 ? MemoryFormat::ChannelsLast3d : MemoryFormat::ChannelsLast;
    const bool asksFormat = random_.oneIn(2);
    const bool suggests = asksFormat && suggestMemoryFormat(env_, x.tensor) == channelsLast;
    const SymBool contiguous = isContiguous(x.tensor);
    const SymBool last = isContiguous(x.tensor, channelsLast);
    const SymBool dense = isNonOverlappingAndDense(env_, x.tensor);
    for (const size_t i : coveredPoints(x)) {
      const eager::Tensor tensor = fixed(x, i);
      if (asksFormat && suggests != eager::suggestsChannelsLast(tensor)) fail("a wrong memory format", i);
      if (evaluate(contiguous, points_[i]) != eager::isContiguous(tensor)) fail("wrong contiguity", i);
      if (evaluate(last, points_[i]) != eager::isChannelsLastContiguous(tensor)) fail("wrong channels-last", i);
      const bool claimsDense = evaluate(dense, points_[i]);
      if ((claimsDense || (i == 0 && mustCoverExample_)) && claimsDense != eager::isDense(tensor))
        fail("wrong density", i);
    }
  }

  Tracked permuted(const Tracked& x) {
    const Ints order = randomOrder(x.tensor.sizes().size());
    auto permute = [&](auto list) {
      const auto original = list;
      for (size_t dim = 0; dim < list.size(); ++dim) list[order[dim]] = original[list.size() - 1 - dim];
      return list;
    };
    Tracked result{x.tensor.view(permute(x.tensor.sizes()), permute(x.tensor.strides()), 0), {}};
    for (const eager::List& strides : x.strides) result.strides.push_back(permute(strides));
    log_ += "\n  permuted " + textOf(result.tensor);
    return result;
  }

  Tracked preserved(const Tracked& x) {
    log_ += "\n  preserved";
    Tracked result = track(x.tensor.sizes(), preservedStrides(env_, x.tensor));
    for (const size_t i : coveredPoints(x)) result.strides[i] = eager::preservedStrides(fixed(x, i));
    return result;
  }

  Tracked elementwise(const Tracked& x) {
    Dims sizes = x.tensor.sizes();
    if (sizes.size() < 5 && random_.oneIn(10)) sizes.insertAt(0, randomSize());
    std::vector<Tracked> operands{x};
    for (SymInt& size : sizes)
      if (size.isSameAs(1) && random_.oneIn(6)) size = randomSize();
    if (!areEqual(sizes, x.tensor.sizes()).isTrue() || random_.oneIn(3)) operands.push_back(randomLayout(sizes));
    if (random_.oneIn(3)) {
      Dims smaller;
      for (size_t dim = random_.oneIn(2) ? 0 : random_.between(0, std::ssize(sizes)); dim < sizes.size(); ++dim)
        smaller.push_back(random_.oneIn(3) ? 1 : sizes[dim]);
      operands.push_back(randomLayout(smaller));
    }
    if (random_.oneIn(2)) std::ranges::reverse(operands);

    log_ += "\n  elementwise";
    std::vector<const MetaTensor*> tensors;
    for (const Tracked& operand : operands) {
      tensors.push_back(&operand.tensor);
      log_ += " " + textOf(operand.tensor);
    }
    Tracked result = track(sizes, elementwiseStrides(env_, sizes, tensors));
    for (const size_t i : coveredPoints(result)) {
      std::vector<eager::Tensor> inputs;
      inputs.reserve(operands.size());
      for (const Tracked& operand : operands) inputs.push_back(fixed(operand, i));
      result.strides[i] = eager::elementwiseStrides(valuesAt(sizes, points_[i]), inputs);
    }
    return result;
  }

  /// As many elements, with dimensions merged, split, swapped, added or dropped.
  Dims regrouped(const Dims& old) {
    Dims sizes;
    for (const SymInt size : old) {
      if (random_.oneIn(8)) sizes.push_back(1);
      if (!sizes.empty() && random_.oneIn(3)) {
        sizes.back() *= size;
      } else if (mod(size, 2).isSameAs(0) && random_.oneIn(2)) {
        sizes.append({{2, floorDiv(size, 2)}});
      } else {
        sizes.push_back(size);
      }
      if (sizes.size() > 1 && random_.oneIn(8)) std::swap(sizes.back(), sizes[sizes.size() - 2]);
    }
    if (random_.oneIn(8)) sizes.push_back(1);
    return sizes.size() <= 5 ? sizes : old;
  }

  Tracked viewed(const Tracked& x) {
    const Dims sizes = regrouped(x.tensor.sizes());
    log_ += "\n  viewed as " + toString(sizes);
    INFO(log_);
    const Viewability answer = viewStrides(env_, x.tensor, sizes);
    if (!env_.decideLayout(answer.condition)) fail("the condition of a view is unlikely", 0);
    Tracked result = answer.strides ? track(sizes, *answer.strides) : x;
    for (const size_t i : coveredPoints(x)) {
      const std::optional<eager::List> expected = eager::viewStrides(fixed(x, i), valuesAt(sizes, points_[i]));
      if (expected.has_value() != answer.strides.has_value()) fail(expected ? "eager views" : "eager copies", i);
      if (expected) result.strides[i] = *expected;
    }
    return result;
  }

  Random random_;
  std::string log_;
  ShapeEnv env_;
  std::vector<SymInt> symbols_;
  std::vector<Bindings> points_;
  bool mustCoverExample_ = false;
};

TEST_CASE("at fixed sizes, strides are eager's") {
  for (const uint64_t seed : seeds(3000)) Trial(seed, true).run();
}

TEST_CASE("symbolic strides are eager's wherever the layout guards hold") {
  for (const uint64_t seed : seeds(1500)) Trial(seed, false).run();
}

}  // namespace
}  // namespace metatrace::test
