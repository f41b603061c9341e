// The strides of results that follow their operands: TensorIterator's, and preserve_format's.
//
// Eager orders dimensions by an insertion sort over a partial order, so this runs the same sort. Each comparison is
// proved, or decided at the example. A decision that can move only size-1 dimensions is not a layout guard: it joins
// the result's `hasExactUnitStrides`.

#include "metatrace/tensor/strides.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>

namespace metatrace {
namespace {

constexpr std::string_view kReason = "the order of the result's strides";

/// An operand, aligned with the result's dimensions.
struct Voter {
  Dims strides;
  /// Where a dimension is broadcast or has stride 0, the operand has no say on it.
  InlineVector<SymBool, 5> abstains;
  SymBool hasExactUnitStrides;
};

class Ordering {
public:
  Ordering(ShapeEnv& env, const Dims& sizes, std::span<const MetaTensor* const> operands)
      : env_(env), sizes_(sizes), operands_(operands) {
    for (const MetaTensor* operand : operands) {
      exact_ &= operand->meta().hasExactUnitStrides;
      mayHideZero_ |= operand->storage()->mayHideZeroStride();
    }
  }

  /// Whether eager takes a fast path, which differs from the sort only in the strides of size-1 dimensions.
  bool takesShortcut(SymBool condition) {
    if (env_.likely(condition)) return env_.decideLayout(condition, kReason);
    assumeForUnitStrides(!condition);
    return false;
  }

  Strides keep(const Dims& strides) const { return {strides, exact_, mayHideZero_ && !exact_.isTrue()}; }

  /// The last fast path: where `given` holds and the first operand is dense, eager copies its strides.
  Strides copyIfDenseElseSort(SymBool given) {
    const MetaTensor& first = *operands_.front();
    const SymBool copies = given & isNonOverlappingAndDense(env_, first);
    if (env_.likely(copies) && env_.decideLayout(copies, kReason)) return keep(first.strides());

    // At other sizes it may be dense in another order than the example's, and then that is the order of the sort.
    const Dims sorted = sort().values;
    for (size_t dim = 0; dim < sizes_.size() && !given.isFalse(); ++dim)
      given &= (sizes_[dim] == 1) | (first.strides()[dim] == sorted[dim]);
    assumeForUnitStrides(!given);
    return keep(sorted);
  }

  Strides sort() {
    // An empty result's strides mean nothing, so no guard need cover it.
    std::optional<FactScope> unlessEmpty;
    if (const SymBool hasElements = product(sizes_) != 0; env_.prove(hasElements) == Truth::Unknown)
      unlessEmpty.emplace(env_, hasElements);
    enrolVoters();

    Ints order;
    for (size_t dim = sizes_.size(); dim-- > 0;) order.push_back(static_cast<int64_t>(dim));
    for (size_t next = 1; next < order.size(); ++next) {
      size_t place = next;
      for (size_t other = next; other-- > 0 && maySwapWithAny({order.data(), other + 1}, order[place]);) {
        const int comparison = compare(order[other], order[place]);
        if (comparison < 0) break;
        if (comparison == 0) continue;
        std::swap(order[other], order[place]);
        place = other;
      }
    }
    if (leaderOrder_) guardDepartures(order);
    if (unlessEmpty) unlessEmpty->commit();
    return keep(denseStrides(sizes_, order));
  }

private:
  void assumeForUnitStrides(SymBool condition) {
    if (!env_.proves(condition)) exact_ &= condition;
  }

  bool decide(SymBool condition) {
    if (!leaderOrder_) return env_.decideLayout(condition, kReason);
    const bool choice = env_.likely(condition);
    assumeForUnitStrides(choice ? condition : !condition);
    return choice;
  }

  void enrolVoters() {
    SymBool leaderHasEverySay = true;  // Where a hidden stride of 0 makes it abstain, a second operand decides.
    for (const MetaTensor* operand : operands_) {
      const size_t missing = sizes_.size() - operand->sizes().size();
      Voter voter{Dims(missing), InlineVector<SymBool, 5>(missing, true), operand->meta().hasExactUnitStrides};
      for (size_t dim = missing; dim < sizes_.size(); ++dim) {
        const SymInt size = operand->sizes()[dim - missing];
        voter.strides.push_back(operand->strides()[dim - missing]);
        const SymBool isBroadcast = size.isSameAs(sizes_[dim]) ? SymBool(false) : (size == 1) & (sizes_[dim] != 1);
        voter.abstains.push_back(isBroadcast | (voter.strides.back() == 0));
      }
      // A tainted stride of 0 may be another in eager, so only sizes and rank rule an operand out.
      const auto voiced = llvm::count_if(voter.abstains, [](SymBool abstains) { return !abstains.isTrue(); });
      if (operand->rank() < 2 || (voiced < 2 && voter.hasExactUnitStrides.isTrue())) continue;
      if (voters_.empty()) {
        leaderOrder_ = orderSettledBy(*operand, voter);
        if (operand->storage()->mayHideZeroStride()) leaderHasEverySay = voter.hasExactUnitStrides;
      } else if (leaderOrder_) {
        env_.decideLayout(leaderHasEverySay, kReason);
      }
      if (!leaderOrder_) env_.limitLayout(voter.hasExactUnitStrides, kReason);
      voters_.push_back(std::move(voter));
    }
  }

  /// The order of the dimensions that are larger than 1, if this operand alone settles it at any sizes.
  std::optional<Ints> orderSettledBy(const MetaTensor& operand, const Voter& voter) const {
    if (!llvm::all_of(voter.abstains, [&](SymBool abstains) { return env_.proves(!abstains); })) return std::nullopt;
    Ints order;
    SymInt extent = 1;
    for (const int64_t dim : strideOrder(env_, operand.meta())) {
      if (sizes_[dim].isSameAs(1)) continue;
      if (!env_.proves(operand.stride(dim) >= extent)) return std::nullopt;
      extent = operand.stride(dim) * sizes_[dim];
      order.push_back(dim);
    }
    return order;
  }

  /// A size that is 1 at the example may be sorted against the leader's order, which is right only while it is 1.
  void guardDepartures(const Ints& order) {
    const Ints& settled = *leaderOrder_;
    for (size_t outer = 1; outer < settled.size(); ++outer)
      for (size_t inner = 0; inner < outer; ++inner)
        if (llvm::find(order, settled[inner]) > llvm::find(order, settled[outer]))
          env_.decideLayout((sizes_[settled[inner]] == 1) | (sizes_[settled[outer]] == 1), kReason);
  }

  /// False only if, at any sizes, `compare` is at most 0.
  bool maySwap(int64_t inner, int64_t outer) const {
    for (const Voter& voter : voters_) {
      if (voter.abstains[inner].isTrue() || voter.abstains[outer].isTrue()) continue;
      const SymInt a = voter.strides[inner];
      const SymInt b = voter.strides[outer];
      if (voter.abstains[inner].isFalse() && voter.abstains[outer].isFalse() && env_.proves(a < b)) return false;
      if (!env_.proves(b >= a * sizes_[inner]) && !env_.proves(a < b)) return true;
    }
    return false;
  }

  bool maySwapWithAny(std::span<const int64_t> inner, int64_t outer) const {
    return llvm::any_of(inner, [&](int64_t dim) { return maySwap(dim, outer); });
  }

  /// Positive if `inner` belongs outside `outer`, negative if it does not, and 0 if no operand tells.
  int compare(int64_t inner, int64_t outer) {
    for (const Voter& voter : voters_) {
      if (decide(voter.abstains[inner] | voter.abstains[outer])) continue;
      const SymInt a = voter.strides[inner];
      const SymInt b = voter.strides[outer];
      if (decide((a > b) | ((a == b) & (sizes_[inner] > sizes_[outer])))) return 1;
      if (decide(a < b)) return -1;
    }
    return 0;
  }

  ShapeEnv& env_;
  const Dims& sizes_;
  std::span<const MetaTensor* const> operands_;
  llvm::SmallVector<Voter, 3> voters_;
  SymBool exact_ = true;
  bool mayHideZero_ = false;
  std::optional<Ints> leaderOrder_;
};

template <class Predicate>
SymBool holdsForAll(std::span<const MetaTensor* const> operands, SymBool given, Predicate predicate) {
  for (const MetaTensor* operand : operands)
    if (!given.isFalse()) given &= predicate(*operand);
  return given;
}

}  // namespace

Strides preservedStrides(ShapeEnv& env, const MetaTensor& tensor) {
  if (tensor.hasCanonicalStrides()) return {tensor.strides()};
  const MetaTensor* const operands[] = {&tensor};
  return Ordering(env, tensor.sizes(), operands).copyIfDenseElseSort(true);
}

Strides elementwiseStrides(ShapeEnv& env, const Dims& sizes, std::span<const MetaTensor* const> operands) {
  auto isCanonical = [](const MetaTensor* operand) { return operand->hasCanonicalStrides(); };
  if (sizes.size() <= 1 || llvm::all_of(operands, isCanonical)) return {contiguousStrides(sizes)};

  Ordering ordering(env, sizes, operands);
  const SymBool sameSizes =
      holdsForAll(operands, true, [&](const MetaTensor& x) { return areEqual(x.sizes(), sizes); });
  if (sameSizes.isFalse()) return ordering.sort();

  if (ordering.takesShortcut(holdsForAll(operands, sameSizes, [](const MetaTensor& x) { return isContiguous(x); })))
    return {contiguousStrides(sizes)};
  auto isChannelsLast = [](const MetaTensor& x) { return isContiguous(x, MemoryFormat::ChannelsLast); };
  if (ordering.takesShortcut(holdsForAll(operands, sameSizes, isChannelsLast)))
    return ordering.keep(denseStrides(sizes, MemoryFormat::ChannelsLast));
  const MetaTensor& first = *operands.front();
  auto matchesFirst = [&](const MetaTensor& x) { return areEqual(x.strides(), first.strides()); };
  return ordering.copyIfDenseElseSort(holdsForAll(operands, sameSizes, matchesFirst));
}

}  // namespace metatrace
