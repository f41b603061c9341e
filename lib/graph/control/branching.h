#pragma once

// Code that may not run, and the results of one of two paths.

#include "interpreter.h"

#include <llvm/ADT/STLFunctionalExtras.h>

namespace metatrace {

/// Runs `action` while supposing the premise. If it returns true, what it required is kept as `not premise or guard`.
/// Returns false if the premise cannot hold, or if a node fails under it, which makes `not premise` a guard.
bool suppose(ShapeEnv& env, SymBool premise, std::string_view subject, llvm::function_ref<bool()> action);

/// Makes one value of two, of which the predicate picks the first. Use one for all the results of a node.
class Merger {
public:
  Merger(ShapeEnv& env, SymBool predicate, std::vector<Inferred> operands)
      : env_(env), predicate_(predicate), operands_(std::move(operands)) {}

  Inferred merge(const Inferred& a, const Inferred& b);
  SymInt mergeSizes(SymInt a, SymInt b);

private:
  struct MergedStorage {
    const Storage *a, *b;
    std::shared_ptr<Storage> merged;
  };

  bool isOperand(const Storage* storage) const;
  std::shared_ptr<Storage> mergeStorages(const std::shared_ptr<Storage>& a, const std::shared_ptr<Storage>& b);
  MetaTensor mergeTensors(const MetaTensor& a, const MetaTensor& b);

  ShapeEnv& env_;
  SymBool predicate_;
  std::vector<Inferred> operands_;
  std::vector<MergedStorage> storages_;
};

}  // namespace metatrace
