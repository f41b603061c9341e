#pragma once

#include "metatrace/ops/inferred.h"

namespace metatrace {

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
