#include "calls/lazy_operands.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

namespace metatrace::analysis {
namespace {

/// Operators that read the flags themselves, or copy through one that does. Views do too.
constexpr std::string_view kTakeEither[] = {"clone",
                                            "contiguous",
                                            "copy",
                                            "empty_like",
                                            "flatten",
                                            "full_like",
                                            "linalg_solve_triangular",
                                            "linalg_svd",
                                            "_new_zeros_with_same_feature_meta",
                                            "ravel",
                                            "repeat_interleave",
                                            "reshape",
                                            "reshape_as",
                                            "resize",
                                            "resolve_conj",
                                            "resolve_neg",
                                            "set"};
constexpr std::string_view kTakeConjugates[] = {"addmm",          "baddbmm", "bmm", "conj_physical",
                                                "_conj_physical", "dot",     "mm",  "vdot"};

bool isCopied(const MetaTensor& operand, llvm::StringRef name) {
  if (!name.consume_front("aten.")) return false;
  const llvm::StringRef function = name.split('.').first;
  const std::string_view stem = function.rtrim('_');
  if (llvm::is_contained(kTakeEither, stem)) return false;
  return (operand.isConj() && !llvm::is_contained(kTakeConjugates, stem)) || (operand.isNeg() && function != "neg_");
}

}  // namespace

InlineVector<const MetaTensor*> lazyOperandsOf(const CallRecord& call) {
  InlineVector<const MetaTensor*> copied;
  forEachTensor(call.args, [&](const MetaTensor& operand) {
    if ((operand.isConj() || operand.isNeg()) && isCopied(operand, call.rule->name)) copied.push_back(&operand);
  });
  if (!copied.empty() && !call.rule->writesData && newResultsOf(call).empty()) copied.clear();
  return copied;
}

}  // namespace metatrace::analysis
