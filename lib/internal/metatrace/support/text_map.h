#pragma once

// A map from text that it does not own, for the lookups that loading a model makes for every node. A key keeps its
// hash, so a collision compares no bytes, and growing hashes nothing again.

#include <llvm/ADT/CachedHashString.h>
#include <llvm/ADT/DenseMap.h>

#include <string_view>

namespace metatrace {

template <class Value>
using TextMap = llvm::DenseMap<llvm::CachedHashStringRef, Value>;

inline llvm::CachedHashStringRef hashed(std::string_view text) {
  return {text, static_cast<uint32_t>(std::hash<std::string_view>()(text))};
}

}  // namespace metatrace
