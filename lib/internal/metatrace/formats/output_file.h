#pragma once

// Each function throws InputError, with the system's reason.

#include "metatrace/formats/permissions.h"

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace metatrace {

/// A new file that is written from start to end. Unless `finish` succeeds, it is removed again.
class OutputFile {
public:
  /// Null if the name is taken. With `sync`, the disk is kept busy meanwhile, and `finish` waits for it.
  /// It has `permissions` from the start, or without them what the umask leaves.
  static std::unique_ptr<OutputFile> create(const std::string& path, bool sync,
                                            const std::optional<Permissions>& permissions);
  /// One with `sync` and no name yet, of which even a kill leaves nothing. Null if the folder cannot have such a file.
  static std::unique_ptr<OutputFile> createUnnamed(const std::string& folder,
                                                   const std::optional<Permissions>& permissions);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  const std::string& path() const { return path_; }
  uint64_t size() const { return written_ + buffer_.size(); }
  /// A hint that at least so many more bytes will come.
  void reserve(uint64_t bytes) const;
  void write(std::string_view bytes);
  /// The slow part of finishing, after the last write.
  void flush();
  /// For a file from `createUnnamed`. False if the name is taken.
  bool takeName(const std::string& path);
  void finish();
  /// Finishes, and takes the place of `target` in one step.
  void finishAs(const std::string& target);

private:
  OutputFile(std::string path, int descriptor, bool sync, const std::optional<Permissions>& permissions);
  void writeThrough(std::string_view bytes);
  void close();

  std::string path_;
  int descriptor_;
  bool sync_;
  bool isNamed_ = true;
  bool isFinished_ = false;
  std::string buffer_;
  uint64_t written_ = 0;
  uint64_t sentToDisk_ = 0;
};

/// Makes the folder and those above it. With `sync`, each would survive a power cut.
void makeFolder(const std::string& path, bool sync);
/// Waits until the names in a folder would survive a power cut.
void syncFolder(const std::string& path);

}  // namespace metatrace
