// Legal sizes near refused ones: first by changing one size, and else by changing several as little as can be.

#include "metatrace/analysis/explain.h"
#include "metatrace/symbolic/substitution.h"
#include "search.h"
#include "unguarded.h"
#include "walk.h"

#include <llvm/ADT/STLExtras.h>

#include <set>

namespace metatrace {
namespace {

using namespace analysis;
using Sizes = std::vector<int64_t>;

constexpr size_t kMostSuggestions = 4;

/// The request with no size fixed. It still gives the rank of an input that has none of its own.
std::vector<InputSizes> withoutNumbers(std::span<const InputSizes> sizes) {
  std::vector<InputSizes> open(sizes.begin(), sizes.end());
  for (InputSizes& given : open) given.sizes.assign(given.sizes.size(), {});
  return open;
}

class Neighbourhood {
public:
  Neighbourhood(const std::shared_ptr<const Graph>& graph, std::span<const InputSizes> sizes)
      : request_(sizes), general_(propagate(graph, withoutNumbers(sizes))),
        guards_(conditionsOf(general_.env.guards())) {
    std::vector<Axis> rest = freeAxes(general_);
    forEachFixed([&](SymInt size, const InputSizes::Size& given) {
      const std::optional<Affine> affine = asAffine(size);
      if (!affine || affine->scale <= 0) return;
      const std::string& name = general_.env.asSymbol(affine->symbol)->name;
      const int64_t wanted =
          (std::clamp(std::get<int64_t>(given), -kLargestSize, kLargestSize) - affine->offset) / affine->scale;
      auto isIt = [&](const Axis& axis) { return axis.symbol == name; };
      if (const auto found = llvm::find_if(rest, isIt); found != rest.end()) {
        axes_.push_back(*found);
        wanted_.push_back(wanted);
        rest.erase(found);
      } else if (const auto same = llvm::find_if(axes_, isIt); same != axes_.end()) {
        rivals_.emplace_back(same - axes_.begin(), wanted);
      }
    });
    llvm::append_range(axes_, rest);
  }

  std::vector<std::vector<InputSizes>> nearest() {
    // Where two inputs disagree on a size, either may be the one that is meant.
    tryWithin(wanted_, 0);
    for (const auto& [axis, size] : rivals_) {
      Sizes other = wanted_;
      other[axis] = size;
      tryWithin(other, 0);
    }
    if (found_.empty())
      for (size_t axis = 0; axis < wanted_.size(); ++axis) tryAlong(axis);
    for (int64_t radius = 1; found_.empty() && radius <= kLargestSize; radius *= 2) tryWithin(wanted_, radius);

    auto distance = [&](const Sizes& point) {
      double total = 0;
      for (size_t i = 0; i < point.size(); ++i)
        total += static_cast<double>(std::abs(point[i] - wanted_[i])) / static_cast<double>(std::abs(wanted_[i]) + 1);
      return total;
    };
    std::vector<Sizes> points(found_.begin(), found_.end());
    llvm::stable_sort(points, [&](const Sizes& a, const Sizes& b) { return distance(a) < distance(b); });
    std::vector<std::vector<InputSizes>> suggestions;
    for (const Sizes& point : points)
      if (std::vector<InputSizes> sizes = requestAt(point); suggestions.size() < kMostSuggestions && runs(sizes))
        suggestions.push_back(std::move(sizes));
    return suggestions;
  }

private:
  /// Visits each number of the request, with the formula of its dimension.
  template <class Request, class Visit>
  void forEachFixed(Request&& request, const Visit& visit) const {
    for (auto& given : request) {
      const Dims sizes = sizesOf(general_[given.input]);
      for (size_t dim = 0; dim < sizes.size(); ++dim)
        if (std::holds_alternative<int64_t>(given.sizes[dim])) visit(sizes[dim], given.sizes[dim]);
    }
  }
  template <class Visit>
  void forEachFixed(const Visit& visit) const {
    forEachFixed(request_, visit);
  }

  std::vector<Axis> around(const Sizes& centre, int64_t radius) const {
    std::vector<Axis> axes = axes_;
    for (size_t i = 0; i < centre.size(); ++i) {
      axes[i].min = std::max(axes[i].min, centre[i] - radius);
      axes[i].max = std::min(axes[i].max, centre[i] + radius);
    }
    return axes;
  }

  std::optional<Sizes> find(const std::vector<Axis>& axes) const {
    try {
      std::optional<Sizes> point = findPoint(axes, guards_);
      if (point) point->resize(wanted_.size());
      return point;
    } catch (const Unsupported&) {
      return std::nullopt;  // The search gave up, and a suggestion can be done without.
    }
  }

  /// The nearest sizes on either side of the wanted one, along one of the axes.
  std::vector<Sizes> findBothWays(std::vector<Axis> axes, size_t axis) const {
    std::vector<Sizes> points;
    const Axis whole = axes[axis];
    for (const bool isBelow : {true, false}) {
      axes[axis] = {whole.symbol, isBelow ? whole.min : std::max(whole.min, wanted_[axis]),
                    isBelow ? std::min(whole.max, wanted_[axis]) : whole.max, isBelow};
      if (const std::optional<Sizes> point = find(axes)) points.push_back(*point);
    }
    return points;
  }

  void tryAlong(size_t axis) {
    std::vector<Axis> axes = around(wanted_, 0);
    axes[axis] = axes_[axis];
    for (const Sizes& point : findBothWays(axes, axis)) found_.insert(point);
  }

  /// Settles each size in turn as near as the later ones allow.
  void tryWithin(const Sizes& centre, int64_t radius) {
    std::vector<Axis> axes = around(centre, radius);
    std::optional<Sizes> point = find(axes);
    for (size_t axis = 0; point && radius > 0 && axis < centre.size(); ++axis) {
      for (const Sizes& other : findBothWays(axes, axis))
        if (std::abs(other[axis] - centre[axis]) < std::abs((*point)[axis] - centre[axis])) point = other;
      axes[axis].min = axes[axis].max = (*point)[axis];
    }
    if (point) found_.insert(*point);
  }

  std::vector<InputSizes> requestAt(const Sizes& point) const {
    const Box box = boxAt(axes_, point);
    std::vector<InputSizes> sizes(request_.begin(), request_.end());
    forEachFixed(sizes, [&](SymInt size, InputSizes::Size& given) {
      const Range range = rangeWithin(size, box);
      given = range.min && range.min == range.max ? InputSizes::Size(*range.min) : InputSizes::Size();
    });
    return sizes;
  }

  bool runs(std::span<const InputSizes> sizes) const {
    try {
      propagate(general_.graph, sizes);
      return true;
    } catch (const ShapeError&) {
      return false;
    }
  }

  std::span<const InputSizes> request_;
  Inference general_;
  std::vector<SymBool> guards_;
  /// Those that the request fixes come first, with the sizes that it wants.
  std::vector<Axis> axes_;
  Sizes wanted_;
  std::vector<std::pair<size_t, int64_t>> rivals_;
  std::set<Sizes> found_;
};

std::optional<Failure> failureAt(const std::shared_ptr<const Graph>& graph, std::span<const InputSizes> sizes) {
  try {
    propagate(graph, sizes);
    return std::nullopt;
  } catch (const ShapeError& error) {
    return failureOf(error);
  }
}

}  // namespace

Diagnosis diagnose(const std::shared_ptr<const Graph>& graph, std::span<const InputSizes> sizes) {
  if (sizes.empty()) sizes = graph->defaultSizes;
  Diagnosis diagnosis;
  if (const std::optional<Failure> failure = failureAt(graph, sizes); failure && failure->kind == Failure::Kind::Guard)
    diagnosis.withoutGuard = failureAt(withoutChecks(*graph).graph, sizes);
  if (!sizes.empty() && !failureAt(graph, withoutNumbers(sizes)))
    diagnosis.nearest = Neighbourhood(graph, sizes).nearest();
  return diagnosis;
}

}  // namespace metatrace
