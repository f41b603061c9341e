#include "calls/lazy_operands.h"

#include "metatrace/ops/lazy_views.h"

namespace metatrace::analysis {

InlineVector<const MetaTensor*> lazyOperandsOf(const CallRecord& call) {
  InlineVector<const MetaTensor*> copied;
  forEachTensor(call.args, [&](const MetaTensor& operand) {
    if ((operand.isConj() || operand.isNeg()) && copiesLazyView(*call.rule, operand)) copied.push_back(&operand);
  });
  if (!copied.empty() && !call.rule->writesData && newResultsOf(call).empty()) copied.clear();
  return copied;
}

}  // namespace metatrace::analysis
