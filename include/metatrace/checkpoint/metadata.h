#pragma once

#include "metatrace/checkpoint/state.h"

#include <unordered_map>

namespace metatrace::checkpoint {

/// Where an item is stored.
struct Place {
  static constexpr uint32_t kNoFile = UINT32_MAX;

  /// An index into `Metadata::files`.
  uint32_t file = kNoFile;
  bool isZstd = false;
  /// Only a distributed checkpoint has these.
  uint64_t offset = 0;
  uint64_t length = 0;
};

struct Chunk {
  Box box;
  Place place = {};
};

struct Entry {
  std::string key;
  Path path = {};
  /// Absent for a bytes item.
  std::optional<TensorInfo> tensor = std::nullopt;
  /// A bytes item has one, of no dimensions.
  std::vector<Chunk> chunks = {};

  /// Of the whole tensor. 0 for a bytes item.
  int64_t bytes() const;
};

/// What a checkpoint holds, and where.
class Metadata {
public:
  /// Relative to the checkpoint's folder.
  std::vector<std::string> files;

  std::span<const Entry> entries() const { return entries_; }
  /// Their keys must not be changed.
  std::span<Entry> entries() { return entries_; }
  /// Null if there is none.
  const Entry* find(const std::string& key) const;
  Entry* find(const std::string& key);
  size_t indexOf(const Entry& entry) const { return &entry - entries_.data(); }
  /// Throws InputError if the key is taken.
  Entry& add(Entry entry);

private:
  std::vector<Entry> entries_;
  std::unordered_map<std::string, size_t> positions_;
};

/// Whether the key is `pattern`, lies under it (`model` holds `model.fc.weight`), or matches it as a shell pattern.
bool matchesKey(const std::string& pattern, const std::string& key);

/// The nested state of the items that match one of `patterns`, or of all, with whole tensors that have no memory.
/// A position of a list that no item fills holds None. Throws InputError if the paths contradict each other.
State emptyState(const Metadata& metadata, std::span<const std::string> patterns = {});

}  // namespace metatrace::checkpoint
