#pragma once

// The names that checkpoints give their files.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace metatrace::checkpoint {

constexpr const char* kMetadataName = ".metadata";

/// Sorted, and without the `._` files that macOS adds. Throws InputError.
std::vector<std::string> namesIn(const std::string& folder);

/// Throws InputError if a name that a file gives for another could lead out of its folder.
void checkInside(std::string_view name);

/// `__3.metadata`.
std::string rankMetadataName(int64_t rank);
std::optional<int64_t> parseRankMetadataName(std::string_view name);

/// The files of a rank's save that is not yet the checkpoint.
struct StagedName {
  int64_t rank;
  /// Hexadecimal digits that are the same for all ranks of the save.
  std::string save;

  /// Takes any of the three names.
  static std::optional<StagedName> parse(std::string_view name);
  /// `__3.metadata.SAVE.staged`.
  std::string metadata() const;
  /// `__3.metadata.SAVE.replaces`, which lists the rank's files that go once the save is published.
  std::string replacedFiles() const;
  /// `__3.metadata.SAVE.begun`, which shows that the rank has counted the save. It holds the stamp's number and id.
  std::string begun() const;
  static bool isBegun(std::string_view name) { return name.ends_with(".begun"); }
};

/// The rank of `__3.metadata`, or of a staged file.
std::optional<int64_t> rankOfMetadata(std::string_view name);

/// 3 and 8 for `model_world_size_8_rank_3.pt`, and for `rank3_of_8.pt`.
std::optional<int64_t> rankInName(const std::string& name);
std::optional<int64_t> rankCountInName(const std::string& name);

/// A dot and 16 hexadecimal digits.
std::string randomTag();
/// For `.metadata.TAG.tmp`, `.metadata`. Empty if the name is no temporary file's.
std::string_view targetOfTemporary(std::string_view name);

/// `__3_0.distcp`, with any tag before the extension.
std::string dataFileName(int64_t rank, size_t number, std::string_view tag);
std::optional<int64_t> rankOfDataFile(std::string_view name);

/// `model-00002-of-00003.safetensors`.
struct ShardName {
  std::string stem;
  int64_t number;
  int64_t count;
  /// All that follows the count.
  std::string extension;

  static std::optional<ShardName> parse(std::string_view name);
  std::string text() const;
};

}  // namespace metatrace::checkpoint
