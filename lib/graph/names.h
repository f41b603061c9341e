#pragma once

// Names for the values that the Tracer and the Rewriter add.

#include <fmt/core.h>
#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/ADT/StringMap.h>

namespace metatrace {

/// `add` for `aten.add.Tensor`.
inline llvm::StringRef stemOf(llvm::StringRef op) {
  const auto [space, rest] = op.split('.');
  return rest.empty() ? space : rest.split('.').first;
}

class FreshNames {
public:
  /// The next of `stem`, `stem_1`, `stem_2`, ... that is not taken.
  std::string next(llvm::StringRef stem, llvm::function_ref<bool(std::string_view)> isTaken) {
    for (unsigned& uses = uses_[stem];;) {
      std::string name = uses == 0 ? stem.str() : fmt::format("{}_{}", std::string_view(stem), uses);
      ++uses;
      if (!isTaken(name)) return name;
    }
  }

private:
  llvm::StringMap<unsigned> uses_;
};

}  // namespace metatrace
