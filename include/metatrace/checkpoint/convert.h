#pragma once

#include "metatrace/checkpoint/inspect.h"

namespace metatrace::checkpoint {

struct ConversionOptions {
  Format format = Format::Safetensors;
  /// For a distributed checkpoint: the ranks that it is as if saved by.
  Mesh mesh = {};
  /// Patterns for `matchesKey`. Each must match a key. Without `only`, all are kept.
  std::vector<std::string> only = {};
  std::vector<std::string> exclude = {};
  /// Is taken off the keys that start with it, after they are chosen.
  std::string stripPrefix = {};
  /// A floating dtype for the weights. Counters, optimizer state, and quantized weights with their scales keep theirs.
  /// A value that it cannot hold fails the conversion.
  std::optional<DType> dtype = std::nullopt;
  /// For the other formats: makes a folder of shards with an index. A larger tensor gets a shard to itself.
  std::optional<int64_t> shardBytes = std::nullopt;
  /// Drops what the format cannot hold, instead of refusing.
  bool dropsWhatCannotBeHeld = false;
  bool overwrites = false;
  /// Patterns of further tensors that are cast, and of tensors that are not. The second win.
  std::vector<std::string> cast = {};
  std::vector<std::string> noCast = {};
};

struct Converted {
  size_t tensors = 0;
  size_t values = 0;
  int64_t bytes = 0;
  size_t files = 0;
  std::vector<std::string> warnings = {};
};

/// Streams, in memory that does not grow with the tensors. After any failure, `destination` is as it was. It may be the
/// source as a whole, but none of its files. Throws InputError.
Converted convert(const Checkpoint& source, const std::string& destination, const ConversionOptions& options,
                  const Progress& progress = nullptr);

}  // namespace metatrace::checkpoint
