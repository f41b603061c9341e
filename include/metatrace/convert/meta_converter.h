#pragma once

#include "metatrace/convert/fake_tensor.h"

namespace metatrace {

/// These shape a new fake's symbols. They do not change a fake that is remembered.
struct ConvertOptions {
  /// Starts each symbol's origin, as in `x._base.size(0)`. The default is `tensor0`, `tensor1`, ...
  std::string_view name = {};
  /// The dimensions that get a symbol, by default all. The gradient follows suit. An empty list fixes everything:
  /// strides, the offset, the base and inner tensors.
  std::optional<Ints> dynamicDims = std::nullopt;
};

/// A fake, or the reason why there can be none.
struct Conversion {
  std::shared_ptr<const FakeTensor> fake = nullptr;
  std::string refusal = {};

  explicit operator bool() const { return fake != nullptr; }
};

/// How many tensors converted, and how many were refused. Bases, gradients and inner tensors do not count.
struct Tally {
  int64_t hits = 0;
  int64_t misses = 0;

  bool isSuccessful() const { return hits > 0 && misses == 0; }
};

/// Turns real tensors into fakes with the same metadata and the same aliasing. It never reads an element, and neither
/// reads nor changes the thread's modes.
///
/// A tensor gives the same fake for as long as both live and its metadata stays the same. Fakes share a storage exactly
/// when their sources do, in any order of conversion. The converter keeps no fake alive, and of a source only
/// `RealStorage::owner`. Use it from one thread at a time, like its environment.
class MetaConverter {
public:
  /// Is given each new fake as a leaf with no gradient, and returns it as it is or inside a derived class. The
  /// converter then adds the history and the gradient. A hook may refuse the tensor by throwing Unsupported.
  using Hook = std::function<std::shared_ptr<FakeTensor>(FakeTensor&& leaf)>;

  struct Entries {
    size_t tensors = 0;
    size_t storages = 0;
  };

  /// With an environment, sizes, strides and offsets are symbols in it. Without one, they are constants.
  explicit MetaConverter(std::optional<ShapeEnv> env = std::nullopt, Hook hook = nullptr);
  MetaConverter(MetaConverter&&) noexcept;
  MetaConverter& operator=(MetaConverter&&) noexcept;
  ~MetaConverter();

  /// Refuses quantized tensors, nested ones that are not jagged, and views of sparse ones. Throws InputError, and
  /// counts nothing, if the description or the options are malformed, or if the hook does not return its fake as a
  /// leaf.
  Conversion operator()(const RealTensor& real, const ConvertOptions& options = {});

  const Tally& tally() const;

  /// What is remembered, dead entries included. A tensor's entry dies with the tensor or its fake, and a storage's with
  /// the last fake on it.
  Entries entries() const;
  /// Drops the dead entries now. Conversions do so too, at a constant amortised cost.
  void sweep();

private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace metatrace
