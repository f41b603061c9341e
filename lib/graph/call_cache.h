#pragma once

// A model's layers repeat, so most calls have been seen before, on other tensors of the same description.

#include "metatrace/ops/rule_table.h"

#include <llvm/ADT/SmallVector.h>

#include <unordered_map>

namespace metatrace {

/// Stands in for `applyRule` in one environment. A call is keyed by all that a built-in rule can see of it, and is kept
/// only if it changed neither the environment nor an operand. Everything is forgotten when the environment changes, so
/// a repeat gets the very results that the rule would give.
class CallCache {
public:
  void apply(const Rule& rule, ShapeEnv& env, std::span<const Arg> args, std::vector<Result>& results);

private:
  using Key = InlineVector<uint64_t, 96>;
  struct KeyTraits {
    size_t operator()(const Key& key) const;
    bool operator()(const Key& a, const Key& b) const;
  };

  /// A call's tensors are numbered: each distinct operand and then its base, and after them those that the call made.
  using Slot = uint32_t;
  static constexpr Slot kNoSlot = UINT32_MAX;

  struct Made {
    MetaTensor like;
    /// A new storage as the call left it, or the tensor whose storage this one shares.
    std::variant<Storage, Slot> storage;
    Slot base;
  };
  struct Recipe {
    std::vector<Made> made;
    std::vector<std::variant<Result, Slot>> results;
  };
  using Recipes = std::unordered_map<Key, Recipe, KeyTraits, KeyTraits>;

  /// Each returns false for a call that no key describes in full.
  bool describe(const Rule& rule, std::span<const Arg> args, Key& key);
  bool describe(const Arg& arg, Key& key);
  bool describe(const MetaTensor& tensor, Key& key);

  std::optional<Recipe> recipeFor(std::span<const Result> results);
  Slot slotFor(const MetaTensor& tensor, Recipe& recipe);
  void follow(const Recipe& recipe, std::vector<Result>& results);

  Recipes recipes_;
  uint64_t revision_ = 0;
  // Scratch space for one call at a time.
  llvm::SmallVector<const MetaTensor*, 16> slots_;
  std::vector<MetaTensor> made_;
};

}  // namespace metatrace
