#pragma once

#include "metatrace/formats/torch_save.h"

#include <llvm/ADT/STLFunctionalExtras.h>

namespace metatrace::checkpoint {

/// The elements of its storage that a view covers, as runs of consecutive ones.
class Footprint {
public:
  Footprint(const SavedView& view, std::string key);

  int64_t firstByte() const { return start * itemSize(view->stored.dtype); }
  int64_t endByte() const { return end * itemSize(view->stored.dtype); }
  bool isOneRun() const { return steps_.empty(); }
  bool covers(int64_t from, int64_t to) const { return isOneRun() && start <= from && to <= end; }
  /// Visits the start and the end of each run, cut to [from, to).
  void forEachRun(int64_t from, int64_t to, llvm::function_ref<void(int64_t, int64_t)> visit) const;
  /// Whether it has a byte in common with another view of its storage, whatever their dtypes.
  bool overlaps(const Footprint& other) const;

  const SavedView* view;
  std::string key;
  int64_t start;
  int64_t end;

private:
  /// A dimension, and how far those inside it reach.
  struct Step {
    int64_t size;
    int64_t stride;
    int64_t reach;
  };

  void visitRuns(size_t level, int64_t base, int64_t from, int64_t to,
                 llvm::function_ref<void(int64_t, int64_t)> visit) const;

  /// From the innermost.
  std::vector<Step> steps_;
};

}  // namespace metatrace::checkpoint
