#pragma once

#include "metatrace/checkpoint/reader.h"

namespace metatrace::checkpoint {

/// The files from which a checkpoint is opened.
struct Location {
  /// Empty or with its slash.
  std::string folder;
  /// One file of any kind, each rank's metadata, or safetensors files that have no index.
  std::vector<std::string> names;
  std::vector<std::string> warnings = {};
  /// Shards that the names of the others imply.
  std::vector<std::string> missing = {};
};

/// The file by which a folder of these files would be opened, if that is one of the usual names. Otherwise empty.
std::string usualChoice(const std::vector<std::string>& names);

/// Throws InputError if a folder holds no checkpoint, or several of which none is the usual one.
Location locate(const std::string& path, std::optional<int64_t> rank);

}  // namespace metatrace::checkpoint
