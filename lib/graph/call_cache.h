#pragma once

// A model's layers repeat, so most nodes make a call that an earlier one made, on other tensors of the same
// description.

#include "metatrace/graph/call_log.h"
#include "metatrace/graph/propagate.h"
#include "metatrace/tensor/modes.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/SmallVector.h>

#include <map>

namespace metatrace {

/// Fills in a node's results from those of a like node. A call is keyed by all that a built-in rule can see of it, and
/// is kept only if it left the environment and its operands' data alone. Everything is forgotten when the environment
/// changes, so a repeat gets the very results that the rule would give.
class CallCache {
public:
  /// A call that is not found costs about twice as much, and in a smaller graph too few repeat to make up for that.
  static constexpr size_t kFewestNodes = 500;

  explicit CallCache(Inference& inference) : inference_(inference) {}

  /// False if the node must run. Its operands must be as their values show them, with no later change in place.
  bool replay(const Node& node);
  /// Directly after that node's rule has run.
  void remember(const Node& node);
  /// For when the graph's symbols come to mean something else.
  void forget() { recipes_.clear(); }

private:
  using Key = llvm::SmallVector<uint64_t, 24>;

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
    Key key;
    const LoggedCall* call;
    /// The operands that the call expanded.
    std::vector<Slot> expanded = {};
    std::vector<Made> made = {};
    /// One for each output that has a name.
    std::vector<std::variant<Result, Slot>> results = {};
  };

  /// Each adds to `key_` and `slots_`, and returns false for a call that no key describes in full.
  bool describe(const Node& node);
  bool describe(std::span<const Arg> args);
  bool describe(const Inferred& value);
  /// Equal for tensors of the same metadata.
  uint32_t kindOf(const MetaTensor& tensor);

  Slot slotFor(const MetaTensor& tensor, Recipe& recipe);
  void follow(const Recipe& recipe, const Node& node);

  Inference& inference_;
  /// By the hash of their keys.
  llvm::DenseMap<uint64_t, std::unique_ptr<Recipe>> recipes_;
  uint64_t revision_ = 0;
  /// Those that calls have run under, with their targets. A key has the index.
  llvm::SmallVector<Modes, 2> modes_;
  std::map<std::vector<uint64_t>, uint32_t> kinds_;
  /// Replayed tensors share their metadata, so most are found here. Each tensor keeps its key alive.
  llvm::DenseMap<const TensorMeta*, std::pair<uint32_t, MetaTensor>> kindByAddress_;

  // Of one call at a time.
  Key key_;
  bool isDescribed_ = false;
  /// A bit for each operand that may hide a zero stride.
  uint64_t expanded_ = 0;
  llvm::SmallVector<const MetaTensor*, 16> slots_;
  llvm::SmallVector<MetaTensor, 4> made_;
};

}  // namespace metatrace
