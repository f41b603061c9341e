#pragma once

#include "metatrace/checkpoint/metadata.h"

#include <llvm/ADT/StringMap.h>

#include <set>

namespace metatrace::checkpoint {

/// A checkpoint's quantized weights, and the items that belong with them.
class Quantization {
public:
  /// Weights whose keys start alike, and what they cannot be read without.
  struct Group {
    std::vector<const Entry*> weights;
    std::vector<const Entry*> scales;
    /// What else stands with them, and may be a scale.
    std::vector<const Entry*> companions;
  };

  explicit Quantization(const Metadata& metadata);

  const llvm::StringMap<Group>& groups() const { return groups_; }
  /// One of the scales that the weight needs, or null.
  const Entry* scaleOf(const Entry& entry) const;
  /// Whether it is a quantized weight, a scale, or may be either.
  bool involves(const Entry& entry) const;

private:
  void addWeight(const Entry& entry);
  void attach(const Entry& entry, const Metadata& metadata);
  void adoptCompanions(Group& group);
  /// False if there is no such group.
  bool attachTo(const std::string& name, const Entry& entry, bool isNeeded);
  /// To the weights whose key or module ends so.
  bool attachByTail(llvm::StringRef tail, const Entry& entry);

  llvm::StringMap<Group> groups_;
  /// By module, in elements.
  llvm::StringMap<int64_t> largestMatrix_;
  std::map<const Entry*, const Entry*> scaleOf_;
  std::set<const Entry*> involved_;
  bool hasAnyScale_ = false;
};

}  // namespace metatrace::checkpoint
