#pragma once

#include "metatrace/symbolic/shape_env.h"
#include "metatrace/tensor/device.h"

namespace metatrace {

struct Contents;

/// The identity and size of a block of memory that is never allocated. Tensors alias exactly when they share one.
/// It keeps the environment of its tensors' formulas alive.
class Storage {
public:
  Storage(ShapeEnv env, Device device, SymInt nbytes) : env_(std::move(env)), nbytes_(nbytes), device_(device) {}

  const ShapeEnv& env() const { return env_; }
  Device device() const { return device_; }
  SymInt nbytes() const { return nbytes_; }
  void resize(SymInt nbytes) { nbytes_ = nbytes; }
  void growTo(SymInt nbytes) { resize(max(nbytes_, nbytes)); }

  /// How many times an operator has written to it.
  uint32_t version() const { return version_; }
  /// Counts a write, and forgets what was known about the data.
  void noteWrite() {
    ++version_;
    contents_.reset();
  }

  /// Whether eager may have stride 0 for a size-1 dimension of a tensor here, where the formula does not. That starts
  /// with an expanded tensor, and a copy can inherit it.
  bool mayHideZeroStride() const { return mayHideZeroStride_; }
  void noteZeroStride() { mayHideZeroStride_ = true; }

  /// What is known about the data; see `contents.h`. Null if nothing is.
  std::shared_ptr<Contents>& contents() { return contents_; }

private:
  ShapeEnv env_;
  std::shared_ptr<Contents> contents_;
  SymInt nbytes_;
  Device device_;
  uint32_t version_ = 0;
  bool mayHideZeroStride_ = false;
};

}  // namespace metatrace
