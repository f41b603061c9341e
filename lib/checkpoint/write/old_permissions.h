#pragma once

#include "file_names.h"
#include "metatrace/checkpoint/writer.h"
#include "metatrace/formats/permissions.h"

namespace metatrace::checkpoint {

/// For a rank's new files: the permissions of its old ones, or else of another rank's. `names` are the folder's files.
inline std::optional<Permissions> permissionsOfData(const std::string& folder, const std::vector<std::string>& names,
                                                    int64_t rank, const WriteOptions& options) {
  std::vector<std::string> own;
  std::string other = options.permissionsFrom;
  for (const std::string& name : names)
    if (name.ends_with(".distcp")) (rankOfDataFile(name) == rank ? own.emplace_back() : other) = folder + name;
  return own.empty() ? Permissions::of(other) : Permissions::of(own);
}

}  // namespace metatrace::checkpoint
