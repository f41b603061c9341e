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
  /// Some item is not written, so its bytes must not come along in a storage that it shares.
  bool leavesOut = false;
  /// For a distributed checkpoint: `Metadata::nesting`.
  std::string nesting = {};
  /// The file of a checkpoint in another form that the new one takes the place of, for its permissions.
  std::string predecessor = {};
  /// The destination, if it is a symbolic link to a folder, such as `latest`.
  std::string linkToFolder = {};

  /// The notes to write in a format other than safetensors.
  Notes carriedNotes() const;
  /// The elements of a part of a tensor, in its new dtype.
  ByteProducer elementsOf(const Output& output, const Box& box);
  /// Reports progress for what passes through to `sink`, which must outlive it.
  Sink counting(const Sink& sink);
};

bool isChosen(const ConversionOptions& options, const std::string& key);
/// "a and 2 more", for a list that is not empty.
std::string firstAndCount(const std::vector<std::string>& texts);
/// A prefix is whole parts of a key, so this gives it its last dot.
inline std::string wholeParts(const std::string& prefix) { return prefix.ends_with('.') ? prefix : prefix + "."; }

/// Fills `outputs`. Throws InputError if a pattern matches nothing, or the format cannot hold an item.
void chooseOutputs(ConversionJob& job);

void writeSafetensors(ConversionJob& job, std::span<const Output> outputs, const Sink& sink);
/// A shard is a flat dict. Otherwise the values are nested as they were.
void writeTorch(ConversionJob& job, std::span<const Output> outputs, bool isShard, const Sink& sink);
void writeDcp(ConversionJob& job, const std::string& folder);

}  // namespace metatrace::checkpoint
