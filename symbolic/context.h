#pragma once

// The state behind a ShapeEnv: the nodes, the symbols, and what is known about them.

#include "node.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/Allocator.h>

#include <vector>

namespace metatrace::detail {

/// The binary operations whose results are remembered. From FloorDiv on, a new fact may give a simpler result.
enum class Operation : uint8_t { None, Add, Subtract, Multiply, FloorDiv, Mod, Min, Max, AtLeast, Above, Equal };

/// The answers to the decisions of one run of `forEachPath`. The first ones are given, and the run adds the rest.
struct Path {
  /// For a condition that is neither proved nor refuted. A new one gets the `usual` answer.
  bool choose(const ShapeEnv& env, SymBool condition, bool usual);

  std::vector<SymBool> choices;
  /// The path of an enclosing `forEachPath`, whose answers hold here too.
  const Path* outer = nullptr;
};

class Context {
public:
  static constexpr unsigned kDeepestFormula = 1000;
  /// A chain of n sums has n*n/2 terms in all. Short formulas are not counted, so they can always be made.
  static constexpr size_t kLongFormula = 100;
  static constexpr size_t kMostLongTerms = 10'000'000;

  explicit Context(ShapeEnvOptions options) : options(options) {}

  /// The one node with this structure. Throws InputError if an operand belongs to another environment, and
  /// Unsupported if the formula nests too deep, or there is no room for it.
  const Node* intern(Kind kind, int64_t value, llvm::ArrayRef<Operand> operands);

  /// `identity` is shared by the copies of a symbol in other environments; 0 makes a new one.
  SymInt declare(Symbol symbol, uint64_t identity = 0);
  /// The first of `prefix0`, `prefix1`, ... that is free.
  std::string unusedName(char prefix);

  /// Looks a result up in a small direct-mapped table, or computes and stores it.
  template <class Compute>
  Operand remembered(Operation operation, SymInt a, SymInt b, Compute compute) {
    const size_t slot = slotOf(operation, a, b);
    const Memo& memo = memos_[slot];
    const uint32_t oldest = operation >= Operation::FloorDiv ? epoch : firstValidEpoch;
    if (memo.operation == operation && memo.a.isSameAs(a) && memo.b.isSameAs(b) && memo.epoch >= oldest)
      return memo.result;
    const Operand result = compute();
    if (!isOutOfSteps()) memos_[slot] = {a, b, result, epoch, operation};
    return result;
  }

  /// The node's facts, for changing. The change is undone when the current scope ends.
  Learned& learnAbout(const Node* node);
  /// Gives `revision` a number that it never had.
  void revise() { revision = ++lastRevision_; }
  void enterScope();
  void leaveScope();

  bool isOutOfSteps() const { return isProving && steps <= 0; }

  ShapeEnvOptions options;
  std::vector<Symbol> symbols;
  std::vector<uint64_t> identities;
  llvm::StringMap<uint32_t> symbolByName;
  llvm::DenseMap<uint64_t, uint32_t> symbolByIdentity;
  llvm::DenseMap<int64_t, uint32_t> symbolByExample;

  std::vector<Guard> guards, layoutGuards, facts;
  /// What `ShapeEnv::guards` last returned.
  std::vector<Guard> tightestGuards;
  llvm::DenseSet<const Node*> layoutConditions;
  /// Those of them that leave out the example, and that no later decision may follow.
  llvm::DenseSet<const Node*> brokenByExample;
  /// While it is set, it answers decisions in the example's place.
  Path* path = nullptr;
  uint32_t currentNode = Origin::kNoNode;
  /// See `guardingNodes`. No scope takes one back.
  std::vector<uint32_t> guardingNodes;
  uint64_t revision = 0;

  /// Advances whenever a fact comes or goes. A proof from before `firstValidEpoch` may rest on one that went.
  uint32_t epoch = 1;
  uint32_t firstValidEpoch = 1;
  /// The sums that have learned bounds, such as `s0*s1 - u0`.
  std::vector<const Node*> relations;
  /// While the example satisfies every fact, it is a counterexample to anything that is false there.
  bool exampleSatisfiesFacts = true;

  /// The budget of the outermost running proof, which nested proofs share.
  bool isProving = false;
  int steps = 0;

private:
  struct Memo {
    SymInt a, b;
    Operand result{};
    uint32_t epoch = 0;
    Operation operation = Operation::None;
  };
  struct ScopeMark {
    size_t undo, relations;
    /// How many things there were that outlast a scope.
    size_t lasting;
    uint64_t revision;
    uint32_t epoch;
    bool exampleSatisfiesFacts;
  };
  static constexpr unsigned kMemoBits = 11;

  /// By id and never by address, so that results do not vary from run to run.
  static size_t slotOf(Operation operation, SymInt a, SymInt b) {
    auto key = [](SymInt value) { return value.isInline() ? uint64_t(value.inlineValue()) : value.node()->hash; };
    return ((key(a) * 0x9E3779B1U + key(b) * 16 + uint64_t(operation)) * 0x9E3779B97F4A7C15U) >> (64 - kMemoBits);
  }
  void growTable();

  llvm::BumpPtrAllocator arena_;
  std::vector<const Node*> table_;
  uint32_t nodeCount_ = 0;
  uint64_t lastRevision_ = 0;
  size_t longTerms_ = 0;
  std::vector<Memo> memos_;
  llvm::DenseMap<char, uint32_t> nextNumber_;
  std::vector<std::pair<const Node*, Learned>> undo_;
  std::vector<ScopeMark> scopes_;
};

[[noreturn]] void throwMixedEnvironments();

/// The environment of two nodes, either of which may be null or a boxed constant. Null if neither has one.
inline Context* commonContext(const Node* a, const Node* b) {
  Context* first = a ? a->context : nullptr;
  Context* second = b ? b->context : nullptr;
  if (first && second && first != second) throwMixedEnvironments();
  return first ? first : second;
}

}  // namespace metatrace::detail
