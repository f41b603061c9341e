#pragma once

// Which weights share a storage. The graph does not say, but the way that their data is kept does.

#include "metatrace/formats/zip.h"
#include "metatrace/graph/builder.h"

namespace metatrace::pt2 {

/// The members that describe the parameters and buffers, or the constants. Either may be absent.
struct WeightFiles {
  /// From PyTorch 2.9 on: JSON that names a member beside it for each tensor.
  std::string config;
  /// Before that: a `torch.save` of a dictionary.
  std::string dictionary;
};

/// Gives the inputs of the builder's graph their storages, or the graph a warning.
void tieWeights(const ZipArchive& zip, const WeightFiles& weights, const WeightFiles& constants, GraphBuilder& builder);

}  // namespace metatrace::pt2
