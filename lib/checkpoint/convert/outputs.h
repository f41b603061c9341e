#pragma once

// What a conversion writes, and how each format takes it.

#include "metatrace/checkpoint/convert.h"
#include "read/contents.h"
#include "tally.h"

namespace metatrace::checkpoint {

struct Output {
  const Entry* source;
  /// The key, path and dtype that it gets. It has no chunks.
  Entry entry;
};

struct ConversionJob {
  const Checkpoint& source;
  const ConversionOptions& options;
  ByteTally tally;
  std::vector<Output> outputs = {};
  Converted result = {};

  /// The elements of a part of a tensor, in its new dtype.
  ByteProducer elementsOf(const Output& output, const Box& box);
  /// Reports progress for what passes through to `sink`, which must outlive it.
  Sink counting(const Sink& sink);
};

bool isChosen(const ConversionOptions& options, const std::string& key);
/// A prefix is whole parts of a key, so this gives it its last dot.
inline std::string wholeParts(const std::string& prefix) { return prefix.ends_with('.') ? prefix : prefix + "."; }

/// Fills `outputs`. Throws InputError if a pattern matches nothing, or the format cannot hold an item.
void chooseOutputs(ConversionJob& job);

void writeSafetensors(ConversionJob& job, std::span<const Output> outputs, const Sink& sink);
/// A shard is a flat dict. Otherwise the values are nested as they were.
void writeTorch(ConversionJob& job, std::span<const Output> outputs, bool isShard, const Sink& sink);
void writeDcp(ConversionJob& job, const std::string& folder);

}  // namespace metatrace::checkpoint
