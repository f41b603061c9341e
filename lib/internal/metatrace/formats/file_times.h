#pragma once

#include <cstdint>
#include <string>

namespace metatrace {

/// In nanoseconds since 1970. Each is 0 where the file system does not know it, or there is no such file.
struct FileTimes {
  int64_t made = 0;
  int64_t written = 0;

  /// Those of a symbolic link are its own.
  static FileTimes of(const std::string& path);
};

}  // namespace metatrace
