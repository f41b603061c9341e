#pragma once

// safetensors files, and the index of a sharded model. Every function throws InputError on what is malformed.

#include "metatrace/formats/stored_tensor.h"

namespace metatrace {

struct SafetensorsFile {
  struct Tensor {
    std::string name;
    StoredTensor stored;
    /// Where it lies in a larger tensor, if a rank of a distributed save wrote the file.
    std::optional<Ints> offsets = std::nullopt;
  };

  /// In the order of their data.
  std::vector<Tensor> tensors;
  /// `__metadata__`, without what describes the shards.
  Notes notes = {};
};

/// 9 bytes are enough to tell.
bool startsLikeSafetensors(std::string_view start);
/// Reads the header alone.
SafetensorsFile readSafetensors(const Source& source);

/// Throws Unsupported unless the major number of a distributed checkpoint's version, such as `1.0.0`, is one that can
/// be read.
void checkDcpVersion(std::string_view version);

/// Why the format cannot hold such a tensor, or nothing.
std::string whyNotInSafetensors(std::string_view name, DType dtype, const Ints& sizes);
/// All that comes before the data of these tensors, in this order. Only names, dtypes and sizes are read.
std::string safetensorsHeader(const SafetensorsFile& file);

/// Each tensor's name, with that of its file.
using WeightMap = std::vector<std::pair<std::string, std::string>>;

bool startsLikeIndex(std::string_view start);
WeightMap readIndex(ByteSource& source);
std::string indexText(const WeightMap& weights, int64_t totalBytes);

}  // namespace metatrace
