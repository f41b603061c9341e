#include "regions/merger.h"

#include "metatrace/tensor/strides.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {

Inferred Merger::merge(const Inferred& a, const Inferred& b) {
  if (!a.isKnown() || !b.isKnown()) return a.isKnown() ? b : a;
  if (a.result.index() != b.result.index()) throw Unsupported("its branches return values of different kinds");
  Inferred merged = a.status == Inferred::Status::Exact ? b : a;
  if (a.tensor())
    merged.result = mergeTensors(*a.tensor(), *b.tensor());
  else if (const auto* integer = std::get_if<SymInt>(&a.result))
    merged.result = mergeSizes(*integer, std::get<SymInt>(b.result));
  else if (const auto* truth = std::get_if<SymBool>(&a.result))
    merged.result = (predicate_ & *truth) | ((!predicate_) & std::get<SymBool>(b.result));
  else if (const auto* real = std::get_if<SymFloat>(&a.result);
           std::holds_alternative<Complex>(a.result) || (real && !real->isSameAs(std::get<SymFloat>(b.result))))
    throw Unsupported("its branches return different floats");
  return merged;
}

/// Where data picks the branch, the size is a new unbacked symbol, which a runtime can read off the result.
SymInt Merger::mergeSizes(SymInt a, SymInt b) {
  if (env_.proves(a == b)) return a;
  const SymInt chosen = select(predicate_, a, b);
  if (!env_.dependsOnData(predicate_)) return chosen;
  constexpr std::string_view kMeaning = "a size that depends on the branch taken";
  const SymInt size = env_.newUnbacked(env_.range(chosen), kMeaning);
  env_.assume(((!predicate_) | (size == a)) & (predicate_ | (size == b)), kMeaning);
  return size;
}

bool Merger::isOperand(const Storage* storage) const {
  return llvm::any_of(operands_,
                      [&](const Inferred& x) { return x.tensor() && x.tensor()->storage().get() == storage; });
}

/// One storage if the branches agree on what the result shares with. Otherwise sharing hangs on the predicate.
std::shared_ptr<Storage> Merger::mergeStorages(const std::shared_ptr<Storage>& a, const std::shared_ptr<Storage>& b) {
  if (a == b) return a;
  bool agree = !isOperand(a.get()) && !isOperand(b.get());
  for (const MergedStorage& earlier : storages_) {
    if (earlier.a == a.get() && earlier.b == b.get()) return earlier.merged;
    agree &= earlier.a != a.get() && earlier.b != b.get();
  }
  std::shared_ptr<Storage> merged;
  if (agree) {
    merged = std::make_shared<Storage>(env_, a->device(), select(predicate_, a->nbytes(), b->nbytes()));
  } else {
    const bool takesFirst = env_.decideLayout(predicate_, "what the result shares its storage with");
    merged = takesFirst ? a : b;
    for (const MergedStorage& earlier : storages_)
      if (takesFirst ? earlier.a == a.get() : earlier.b == b.get()) merged = earlier.merged;
    merged->contents().reset();
  }
  storages_.push_back({a.get(), b.get(), merged});
  return merged;
}

MetaTensor Merger::mergeTensors(const MetaTensor& a, const MetaTensor& b) {
  if (a.dtype() != b.dtype() || a.rank() != b.rank() || a.device() != b.device() || a.isConj() != b.isConj() ||
      a.isNeg() != b.isNeg())
    throw Unsupported("its branches return " + toString(a) + " and " + toString(b) + ", which no one formula covers");
  TensorMeta meta = a.meta();
  for (int64_t dim = 0; dim < a.rank(); ++dim) {
    meta.sizes[dim] = mergeSizes(a.size(dim), b.size(dim));
    meta.strides[dim] = select(predicate_, a.stride(dim), b.stride(dim));
  }
  const Ints order = strideOrder(env_, a.meta());
  auto isDense = [&](const MetaTensor& x) {
    return env_.proves(areEqual(x.strides(), denseStrides(x.sizes(), order)));
  };
  if (isDense(a) && isDense(b)) meta.strides = denseStrides(meta.sizes, order);
  meta.offset = select(predicate_, a.offset(), b.offset());
  meta.hasExactUnitStrides &= b.meta().hasExactUnitStrides;
  meta.requiresGrad |= b.requiresGrad();
  return {std::move(meta), mergeStorages(a.storage(), b.storage()), a.sharesStorageWith(b) ? a.base() : MetaTensor()};
}

}  // namespace metatrace
