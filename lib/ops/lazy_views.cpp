#include "metatrace/ops/lazy_views.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

namespace metatrace {
namespace {

/// Operators that read the flags themselves, or copy through one that does.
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

}  // namespace

bool copiesLazyView(const Rule& rule, const MetaTensor& operand) {
  llvm::StringRef name = rule.name;
  if (!name.consume_front("aten.")) return false;
  const llvm::StringRef function = name.split('.').first;
  const std::string_view stem = function.rtrim('_');
  if (llvm::is_contained(kTakeEither, stem)) return false;
  return (operand.isConj() && !llvm::is_contained(kTakeConjugates, stem)) || (operand.isNeg() && function != "neg_");
}

}  // namespace metatrace
