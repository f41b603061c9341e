#include "trace/overwrites.h"

#include "metatrace/tensor/strides.h"

namespace metatrace::python {

void Overwrites::release(const MetaTensor& tensor) {
  const auto found = held_.find(tensor.storage().get());
  if (--found->second.count == 0) held_.erase(found);
}

void Overwrites::offer(Tracer& tracer, const MetaTensor& operand, const MetaTensor& result, std::string inPlace,
                       bool isTemporary) {
  if (operand.dtype() != result.dtype() || operand.rank() != result.rank() || operand.isConj() || operand.isNeg())
    return;
  SymBool fits = areEqual(operand.sizes(), result.sizes()) & (operand.offset() == 0);
  for (int64_t dim = 0; dim < operand.rank(); ++dim)
    fits &= (operand.size(dim) == 1) | (operand.stride(dim) == result.stride(dim));
  if (tracer.env().proves(fits))
    offers_.push_back(
        {static_cast<NodeId>(tracer.graph().callCount - 1), operand.storage().get(), std::move(inPlace), isTemporary});
}

void Overwrites::settle(Tracer& tracer) {
  std::erase_if(offers_, [&](const Offer& offer) {
    bool isTakenAgain = false;
    for (const Node& later : tracer.graph().calls().subspan(offer.call + 1))
      forEachValue(later.args, [&](ValueId value) {
        const auto* tensor = std::get_if<MetaTensor>(&tracer.resultOf(value));
        isTakenAgain |= tensor && tensor->storage().get() == offer.storage;
      });
    const bool isHeld = held_.contains(offer.storage);
    if (!isTakenAgain && !isHeld) tracer.replaceOperator(offer.call, offer.inPlace);
    return isTakenAgain || !isHeld || !offer.isTemporary;
  });
}

}  // namespace metatrace::python
