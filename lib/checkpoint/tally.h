#pragma once

#include "metatrace/checkpoint/inspect.h"
#include "metatrace/support/errors.h"

namespace metatrace::checkpoint {

/// Adds up the bytes that are done, for a Progress that may be null.
class ByteTally {
public:
  explicit ByteTally(const Progress& progress) : progress_(progress) {}

  void expect(int64_t bytes) {
    if (bytes > INT64_MAX - total_) throw InputError("the sizes of the tensors together overflow 64 bits");
    total_ += bytes;
  }
  void add(int64_t bytes) {
    done_ += std::min(bytes, total_ - done_);
    if (progress_) progress_(done_, total_);
  }
  int64_t total() const { return total_; }

private:
  const Progress& progress_;
  int64_t done_ = 0;
  int64_t total_ = 0;
};

}  // namespace metatrace::checkpoint
