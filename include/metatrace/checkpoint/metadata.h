#pragma once

#include "metatrace/checkpoint/state.h"

#include <map>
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

  /// Of the whole tensor. 0 for a bytes item, and for an unknown dtype.
  int64_t bytes() const;
};

/// Tells one save from another, where each rank saves on its own.
struct SaveStamp {
  /// The caller's name for the save, or with a number, for the run that counts its saves. Without a name, the saves
  /// into a folder are numbered.
  std::string id = {};
  int64_t number = 0;
  /// 0 if the caller did not say.
  int64_t ranks = 0;

  bool isCountedByRun() const { return !id.empty() && number > 0; }
  bool operator==(const SaveStamp&) const = default;
};

/// What a checkpoint holds, and where.
class Metadata {
public:
  /// Relative to the checkpoint's folder.
  std::vector<std::string> files;
  /// safetensors' `__metadata__`, which a conversion carries through the other formats too.
  std::map<std::string, std::string> notes;
  /// For a distributed checkpoint made from a `torch.save` file: a pickle of its dicts and lists, without the items.
  std::string nesting;
  std::optional<SaveStamp> stamp;
  /// Fields in which a planner kept data of its own. They are not read.
  std::vector<std::string> plannerFields;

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
bool matchesAny(std::span<const std::string> patterns, const std::string& key);

/// The nested state of the items that match one of `patterns`, or of all, with whole tensors that have no memory.
/// A position of a list that no item fills holds None. Throws InputError if the paths contradict each other.
State emptyState(const Metadata& metadata, std::span<const std::string> patterns = {});

}  // namespace metatrace::checkpoint
