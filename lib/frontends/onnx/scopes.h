#pragma once

// ONNX's names. A subgraph sees the values around it, and a function's body, which is inlined, sees only its own. In
// the IR a block takes what it uses as inputs, and has each name once.

#include "metatrace/graph/builder.h"
#include "onnx/messages.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/StringRef.h>

namespace metatrace::onnx {

/// A value, and how deep the block that defines it is. kNoId stands for an input that a call leaves out.
struct Binding {
  ValueId value = kNoId;
  uint32_t depth = 0;
};

/// The names of one graph, or of one call of a function.
struct Scope {
  /// The call that a function's body belongs to.
  struct Call;

  const Scope* outer = nullptr;
  const std::vector<OperatorSet>* operatorSets = nullptr;
  const Call* call = nullptr;
  /// For a subgraph that is an attribute of a call: the function that uses it, whose names hide those of `outer`.
  const Scope* user = nullptr;
  /// Goes before the names of an inlined function's values.
  std::string prefix = {};
  llvm::DenseMap<llvm::StringRef, Binding> names = llvm::DenseMap<llvm::StringRef, Binding>();

  /// Throws UndefinedName.
  Binding find(Bytes name) const;
  /// Throws InputError if the name is taken.
  void bind(Bytes name, Binding binding);
};

class UndefinedName : public InputError {
public:
  using InputError::InputError;
};

/// The blocks that are open.
class Blocks {
public:
  explicit Blocks(GraphBuilder& builder) : builder_(builder), graph_(builder.graph()), open_(1) {}

  BlockId begin();
  /// `own` has the names that the file gives in this block. Returns the outer values that the block takes.
  std::vector<Arg> end(const Scope& own, std::vector<Arg> outputs);
  /// For the top block, in place of `end`.
  void settleNames(const Scope& own);

  Binding addInput(Scope& scope, Bytes name);
  /// For an output of the next node.
  Binding addValue(Scope& scope, Bytes name);
  /// An input of the top block, whichever is open. If it has no name of the file's there, `isMadeUp` is set.
  Binding addWeight(Bytes name, bool isMadeUp);

  /// For a new value whose name ends in `name`. The scope keeps the graph's copy of that, since looking at the file's
  /// would map the weights around it.
  void bind(Scope& scope, Bytes name, Binding binding);
  /// As the innermost block refers to it.
  Arg use(Binding binding);
  bool isAtTop() const { return open_.size() == 1; }

private:
  struct Open {
    BlockId id = kTopBlock;
    std::vector<Arg> captures = {};
    llvm::DenseMap<ValueId, ValueId> captured = llvm::DenseMap<ValueId, ValueId>();
    /// Those whose names may clash.
    std::vector<ValueId> madeUp = {};
  };

  ValueId newValue(Bytes name, Open* madeUpIn);

  GraphBuilder& builder_;
  const Graph& graph_;
  std::vector<Open> open_;
};

}  // namespace metatrace::onnx
