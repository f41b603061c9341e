// Minimum, maximum and select: the formulas that stand in for a decision.

#include "polynomial.h"
#include "prover.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace detail {
namespace {

using Candidates = llvm::SmallVector<SymInt, 4>;

/// Beyond this many candidates an operand is not flattened, which bounds the pairwise proofs.
constexpr size_t kMostCandidates = 16;

Kind opposite(Kind kind) { return kind == Kind::Min ? Kind::Max : Kind::Min; }

/// max(c*max(a, b) + r, z)  ==  max(c*a + r, c*b + r, z)  if c > 0; likewise through a minimum if c < 0, and for min.
/// It applies where r holds no other extremum, and removes one level. It keeps a chain of slices one `max` deep.
Candidates flatten(Kind kind, SymInt value) {
  const Polynomial polynomial(value);
  auto isExtremum = [](const Operand& term) { return term.node->kind == Kind::Min || term.node->kind == Kind::Max; };
  if (llvm::count_if(polynomial.terms(), isExtremum) != 1) return {value};
  const auto [coefficient, inner] = *llvm::find_if(polynomial.terms(), isExtremum);
  if (inner->kind != (coefficient > 0 ? kind : opposite(kind)) || inner->count > kMostCandidates) return {value};
  const SymInt rest = value - SymInt(inner) * coefficient;
  Candidates candidates;
  for (const Operand& operand : inner->operands()) candidates.push_back(intOf(operand) * coefficient + rest);
  return candidates;
}

/// max(a, b)  ==  a  if a >= b.
SymInt chooseExtremum(Context& context, Kind kind, SymInt a, SymInt b) {
  auto beats = [kind](SymInt x, SymInt y) { return proves(kind == Kind::Max ? x >= y : x <= y); };
  if (beats(a, b)) return a;
  if (beats(b, a)) return b;

  Candidates kept = flatten(kind, a);
  Candidates added = flatten(kind, b);
  llvm::erase_if(added, [&](SymInt x) { return llvm::any_of(kept, [&](SymInt y) { return beats(y, x); }); });
  llvm::erase_if(kept, [&](SymInt x) { return llvm::any_of(added, [&](SymInt y) { return beats(y, x); }); });
  kept.append(added);
  return kept.size() == 1 ? kept[0] : makeExtremum(context, kind, kept);
}

SymInt extremum(Kind kind, SymInt a, SymInt b) {
  Context* context = commonContext(a.node(), b.node());
  if (!context) return (literalOf(a) < literalOf(b)) == (kind == Kind::Min) ? a : b;
  const Operation operation = kind == Kind::Min ? Operation::Min : Operation::Max;
  return intOf(context->remembered(operation, a, b, [&] { return operandOf(chooseExtremum(*context, kind, a, b)); }));
}

}  // namespace
}  // namespace detail

SymInt min(SymInt a, SymInt b) { return detail::extremum(detail::Kind::Min, a, b); }

SymInt max(SymInt a, SymInt b) { return detail::extremum(detail::Kind::Max, a, b); }

SymInt abs(SymInt a) { return max(a, -a); }

SymInt select(SymBool condition, SymInt whenTrue, SymInt whenFalse) {
  using namespace detail;
  if (whenTrue.isSameAs(whenFalse)) return whenTrue;
  if (const Truth truth = prove(condition); truth != Truth::Unknown) return truth == Truth::True ? whenTrue : whenFalse;
  return makeAtom(*condition.node()->context, Kind::Select,
                  {operandOf(condition), operandOf(whenTrue), operandOf(whenFalse)});
}

}  // namespace metatrace
