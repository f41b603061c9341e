#include "prover.h"

#include "conditions.h"
#include "context.h"
#include "inequalities.h"
#include "numeric.h"
#include "rebuild.h"

#include <llvm/ADT/ScopeExit.h>

namespace metatrace::detail {
namespace {

constexpr int kStepBudget = 400;

Truth proveAtLeast(SymInt value, Wide bound) {
  const SymInt excess = value - narrow(bound);
  if (provesNonNegative(excess)) return Truth::True;
  return provesNonNegative(-excess - 1) ? Truth::False : Truth::Unknown;
}

Truth proveEqual(SymInt value, int64_t bound) {
  const SymInt excess = value - bound;
  if (provesNonNegative(excess - 1) || provesNonNegative(-excess - 1)) return Truth::False;
  return provesZero(excess) ? Truth::True : Truth::Unknown;
}

Truth proveComparison(const Node* claim) {
  const SymInt value = claim->intAt(0);
  switch (claim->kind) {
  case Kind::AtLeast: return proveAtLeast(value, claim->value);
  case Kind::AtMost: return !proveAtLeast(value, Wide(claim->value) + 1);
  case Kind::Equal: return proveEqual(value, claim->value);
  default: return !prove(!SymBool(claim));
  }
}

Truth proveJunction(const Node* claim) {
  const Truth decisive = truthOf(claim->kind == Kind::Or);
  Truth result = !decisive;
  for (const Operand& part : claim->operands()) {
    const Truth truth = prove(boolOf(part));
    if (truth == decisive) return truth;
    if (truth == Truth::Unknown) result = truth;
  }
  return result;
}

Truth search(const Node* claim) {
  if (claim->kind == Kind::And || claim->kind == Kind::Or) return proveJunction(claim);
  if (claim->kind == Kind::Not) return !prove(claim->boolAt(0));
  if (const SymBool simpler = boolOf(simplified({0, claim})); simpler.node() != claim)
    if (const Truth truth = prove(simpler); truth != Truth::Unknown) return truth;
  return isComparison(claim->kind) ? proveComparison(claim) : Truth::Unknown;
}

}  // namespace

Truth prove(SymBool claim) {
  const Node* node = claim.node();
  if (!node) return truthOf(claim.isTrue());
  Context& context = *node->context;
  if (node->provedEpoch >= (node->proved == Truth::Unknown ? context.epoch : context.firstValidEpoch))
    return node->proved;

  Truth truth = node->learned.truth;
  if (truth == Truth::Unknown && isComparison(node->kind))
    truth = truthFromBounds(node->kind, node->operands()[0].node, node->value);
  node->proved = truth;
  node->provedEpoch = context.epoch;  // A proof that comes back to this claim finds Unknown.
  if (truth != Truth::Unknown) return truth;

  const bool isOutermost = !context.isProving;
  if (isOutermost) context.steps = kStepBudget;
  context.isProving = true;
  const auto restore = llvm::make_scope_exit([&] { context.isProving = !isOutermost; });
  try {
    if (--context.steps > 0) node->proved = search(node);
  } catch (const Error&) {
    return Truth::Unknown;  // An intermediate formula overflowed, or nested too deep.
  }
  // With a full budget of its own, this claim may yet be proved.
  if (node->proved == Truth::Unknown && !isOutermost && context.steps <= 0) node->provedEpoch = 0;
  return node->proved;
}

}  // namespace metatrace::detail
