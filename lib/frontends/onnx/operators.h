#pragma once

// Finding the rule of a node's operator, and fitting the node to it.

#include "metatrace/graph/builder.h"
#include "onnx/messages.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/StringRef.h>

namespace metatrace::onnx {

/// Of the default domain.
constexpr int64_t kNewestOperatorSet = 29;

using NamedArgs = llvm::SmallVector<NamedArg, 8>;
using Args = llvm::SmallVector<Arg, 4>;

class Operators {
public:
  explicit Operators(GraphBuilder& builder) : builder_(builder) {}

  bool hasRule(const NodeMessage& node, const std::vector<OperatorSet>& sets) { return lookUp(node, sets).schema; }
  /// Takes the newest rule that is no newer than the operator set. Throws InputError if the node does not fit it.
  void addNode(const NodeMessage& node, const std::vector<OperatorSet>& sets, Args inputs, const NamedArgs& attributes,
               Args outputs, Location location);

private:
  struct Found {
    std::string_view name;
    /// Null without a rule.
    const Schema* schema = nullptr;
    size_t results = 0;
    bool countsOutputs = false;
    /// What was asked for.
    Bytes domain = {};
    uint32_t version = 0;
  };

  const Found& lookUp(const NodeMessage& node, const std::vector<OperatorSet>& sets);
  Found find(Bytes domain, Bytes type, int64_t version) const;

  GraphBuilder& builder_;
  /// The last one of each type.
  llvm::DenseMap<llvm::StringRef, Found> found_;
};

}  // namespace metatrace::onnx
