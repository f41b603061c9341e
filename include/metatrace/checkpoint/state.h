#pragma once

// What is saved and loaded: nested tensors, whole or in shards, and other values.

#include "metatrace/tensor/meta_tensor.h"

#include <variant>

namespace metatrace::checkpoint {

/// A part of a tensor.
struct Box {
  Ints offsets = {};
  Ints sizes = {};

  static Box whole(const Ints& sizes) { return {Ints(sizes.size(), 0), sizes}; }
  int64_t volume() const;
  bool operator==(const Box& other) const;
};

/// Real memory, on the host or on a CUDA device. It is a view, unless `owner` is set.
struct TensorData {
  /// The first element. Null if there is no memory yet.
  void* first = nullptr;
  DType dtype = DType::Float32;
  Ints sizes = {};
  /// In elements, and not negative.
  Ints strides = {};
  Device device = {};
  bool isConj = false;
  bool isNeg = false;
  /// The `cudaStream_t` after whose work the memory may be touched.
  uintptr_t stream = 0;
  std::shared_ptr<void> owner = nullptr;

  /// Contiguous, on the host, and not initialised.
  static TensorData allocate(DType dtype, const Ints& sizes);
  TensorData narrowed(const Box& box) const;
};

/// What a checkpoint records of a tensor as a whole.
struct TensorInfo {
  DType dtype = DType::Float32;
  Ints sizes = {};
  Layout layout = Layout::Strided;
  MemoryFormat memoryFormat = MemoryFormat::Contiguous;
  bool requiresGrad = false;
  bool isPinned = false;
  /// The file's name for a dtype that this release does not know. `dtype` then means nothing.
  std::string unknownDType = {};

  std::string_view dtypeName() const { return unknownDType.empty() ? name(dtype) : unknownDType; }
};

struct Shard {
  Box box;
  /// Planning needs none.
  TensorData data = {};
  /// False for one that another rank holds.
  bool isLocal = true;
};

struct Tensor {
  TensorInfo info;
  /// Any number of them may be local.
  std::vector<Shard> shards = {};

  static Tensor of(TensorData data);
  /// Without memory. Formulas count at their example values, and one that has none throws Unsupported.
  static Tensor of(const MetaTensor& tensor);
};

/// Ranks in a grid, numbered in row-major order, and how a tensor is spread over them.
struct Mesh {
  struct Axis {
    int64_t ranks = 1;
    /// The dimension that it splits, in pieces of `ceil(size / ranks)`. Without one, or for a tensor that lacks it, the
    /// axis replicates.
    std::optional<int64_t> dim = 0;
  };

  /// They split in turn, so two may split one dimension.
  std::vector<Axis> axes = {};

  /// Throws InputError if an axis is malformed, or there are more than 1,000,000.
  int64_t ranks() const;
  /// Empty for a rank outside the mesh.
  std::optional<Box> boxOf(const Ints& sizes, int64_t rank) const;
  /// The tensor as `rank` holds it, on a view of its memory if it has any. With `listsOthers`, the shards of the other
  /// ranks are there too. It must be whole.
  Tensor distribute(const Tensor& tensor, int64_t rank, bool listsOthers = false) const;
};

/// Reads `8`, or `2:replicate,4:1`: for each axis its ranks, and the dimension that it splits if that is not 0.
/// Throws InputError.
Mesh parseMesh(std::string_view text);

/// A value that is no tensor, as `torch.save` writes it.
struct Bytes {
  using Scalar = std::variant<std::monostate, bool, int64_t, double, std::string>;

  std::string archive = {};

  static Bytes of(const Scalar& value);
  /// Empty if it holds anything else. Throws InputError if it is damaged.
  std::optional<Scalar> scalar() const;
};

struct State;
using Dict = std::vector<std::pair<std::string, State>>;
using List = std::vector<State>;

struct State : std::variant<Dict, List, Tensor, Bytes> {
  using variant::variant;
};

/// Names in dicts, and positions in lists.
using Path = std::vector<std::variant<std::string, int64_t>>;

struct FlatItem {
  /// The path, joined by dots.
  std::string key;
  Path path;
  const State* value;
};

/// Opens every dict, and each list that holds a tensor or a dict. An empty dict vanishes. Throws InputError if two keys
/// collide.
std::vector<FlatItem> flatten(const State& state);

}  // namespace metatrace::checkpoint
