#pragma once

// No format records what a tensor is for, so that is told from its key, by the names that PyTorch's optimizers, the
// training frameworks and the quantization libraries use.

#include <llvm/ADT/StringExtras.h>

#include <span>

namespace metatrace::checkpoint {

inline llvm::StringRef lastPart(llvm::StringRef key) { return key.substr(key.rfind('.') + 1); }
/// With its dot.
inline llvm::StringRef moduleOf(llvm::StringRef key) { return key.drop_back(lastPart(key).size()); }

/// Where the first of the words starts in `text`, as a word of its own: `step` is in `global_step` and `globalStep`.
inline size_t findWord(llvm::StringRef text, std::span<const llvm::StringRef> words) {
  auto isBoundary = [&](size_t at) {
    if (at == 0 || at == text.size() || !llvm::isAlpha(text[at - 1]) || !llvm::isAlpha(text[at])) return true;
    return text[at - 1] >= 'a' && text[at] < 'a';
  };
  size_t first = llvm::StringRef::npos;
  const std::string lower = text.lower();
  for (const llvm::StringRef word : words)
    for (size_t start = lower.find(word); start < first; start = lower.find(word, start + 1))
      if (isBoundary(start) && isBoundary(start + word.size())) first = start;
  return first;
}

inline bool hasWord(llvm::StringRef text, std::span<const llvm::StringRef> words) {
  return findWord(text, words) != llvm::StringRef::npos;
}

}  // namespace metatrace::checkpoint
