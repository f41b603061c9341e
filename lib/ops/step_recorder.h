#pragma once

#include "metatrace/ops/decomposition.h"

#include <llvm/ADT/DenseMap.h>

namespace metatrace::detail {

/// Writes down the calls that a composite operator makes. It keeps copies of the tensors, on copies of their storages,
/// so that it can see when the operator lets go of the originals.
class StepRecorder {
public:
  explicit StepRecorder(Decomposition& decomposition) : out_(decomposition) {}

  /// Copies the composite's arguments. The steps take the copies, so they cannot change the originals.
  std::span<const Arg> isolate(std::span<const Arg> args);
  /// Before a step runs, and after the last.
  void noteFrees();
  void add(const Rule& rule, std::span<const Arg> args, std::span<const Result> results);
  void noteCasts() { out_.areCasts = true; }
  Step& lastStep() { return out_.steps.back(); }
  /// Throws InputError for a tensor that is neither an operand nor a step's result, unless `mayBeNew`.
  std::span<const Arg> copyOf(std::span<const Result> results, bool mayBeNew);

private:
  std::span<const Arg> copyOf(std::span<const Arg> args, bool mayBeNew);
  const MetaTensor* copyOf(const MetaTensor& tensor, bool mayBeNew);

  struct Watched {
    std::weak_ptr<Storage> original;
    std::shared_ptr<Storage> copy;
  };

  Decomposition& out_;
  std::vector<Watched> storages_;
  /// A copy shares its original's metadata, whose address thus stays taken.
  llvm::DenseMap<std::pair<const TensorMeta*, const Storage*>, const MetaTensor*> copies_;
};

}  // namespace metatrace::detail
