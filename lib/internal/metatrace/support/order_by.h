#pragma once

#include <functional>

namespace metatrace {

/// A comparator that orders elements by `key`, a function or a pointer to a member: `llvm::sort(rules,
/// orderBy(&Rule::name))`. LLVM's algorithms take no projection.
template <typename Key, typename Compare = std::less<>>
auto orderBy(Key key, Compare compare = {}) {
  return [key, compare](const auto& a, const auto& b) { return compare(std::invoke(key, a), std::invoke(key, b)); };
}

}  // namespace metatrace
