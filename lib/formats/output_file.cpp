#include "metatrace/formats/output_file.h"

#include "write_errors.h"

#include <fcntl.h>
#include <llvm/ADT/ScopeExit.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <utility>

namespace metatrace {

constexpr size_t kBufferedBytes = size_t{1} << 16;
constexpr uint64_t kLeastReserved = uint64_t{1} << 20;
constexpr uint64_t kWritebackBytes = uint64_t{1} << 23;

/// Nobody else may open a file before it has its permissions.
static mode_t firstMode(const std::optional<Permissions>& permissions) {
  return permissions ? S_IRUSR | S_IWUSR : DEFFILEMODE;
}

std::unique_ptr<OutputFile> OutputFile::create(const std::string& path, bool sync,
                                               const std::optional<Permissions>& permissions) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, firstMode(permissions));
  if (descriptor >= 0) return std::unique_ptr<OutputFile>(new OutputFile(path, descriptor, sync, permissions));
  if (errno == ENOENT) failToWrite("there is no folder " + std::filesystem::path(path).parent_path().string());
  checkWritten(errno == EEXIST);
  return nullptr;
}

std::unique_ptr<OutputFile> OutputFile::createUnnamed(const std::string& folder,
                                                      const std::optional<Permissions>& permissions) {
  const int descriptor =
      ::open(folder.empty() ? "." : folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, firstMode(permissions));
  if (descriptor < 0) return nullptr;
  std::unique_ptr<OutputFile> file(
      new OutputFile("/proc/self/fd/" + std::to_string(descriptor), descriptor, true, permissions));
  file->isNamed_ = false;
  return ::access(file->path_.c_str(), F_OK) == 0 ? std::move(file) : nullptr;
}

OutputFile::OutputFile(std::string path, int descriptor, bool sync, const std::optional<Permissions>& permissions)
    : path_(std::move(path)), descriptor_(descriptor), sync_(sync) {
  if (permissions) permissions->applyTo(descriptor);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (isNamed_ && !isFinished_) ::unlink(path_.c_str());
}

void OutputFile::reserve(uint64_t bytes) const {
  // It saves the file system from reserving each block as it is written. `write` reports any failure.
  if (bytes >= kLeastReserved)
    ::fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, static_cast<off_t>(size()), static_cast<off_t>(bytes));
}

void OutputFile::write(std::string_view bytes) {
  if (buffer_.size() + bytes.size() > kBufferedBytes) {
    writeThrough(buffer_);
    buffer_.clear();
  }
  if (bytes.size() > kBufferedBytes) return writeThrough(bytes);
  buffer_ += bytes;
}

void OutputFile::writeThrough(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    checkWritten(count >= 0 || errno == EINTR);
    if (count <= 0) continue;
    bytes.remove_prefix(count);
    written_ += count;
  }
  if (!sync_ || written_ - sentToDisk_ < kWritebackBytes) return;
  // Only a hint, of whole pages. `fsync` reports any failure.
  const uint64_t end = written_ - written_ % kWritebackBytes;
  ::sync_file_range(descriptor_, static_cast<off_t>(sentToDisk_), static_cast<off_t>(end - sentToDisk_),
                    SYNC_FILE_RANGE_WRITE);
  sentToDisk_ = end;
}

void OutputFile::flush() {
  writeThrough(buffer_);
  buffer_.clear();
  if (std::exchange(sync_, false)) checkWritten(::fsync(descriptor_) == 0);
}

bool OutputFile::takeName(const std::string& path) {
  isNamed_ = ::linkat(AT_FDCWD, path_.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
  checkWritten(isNamed_ || errno == EEXIST);
  if (isNamed_) path_ = path;
  return isNamed_;
}

void OutputFile::close() {
  flush();
  checkWritten(::close(std::exchange(descriptor_, -1)) == 0);  // A network file system may report a full disk here.
}

void OutputFile::finish() {
  close();
  isFinished_ = true;
}

void OutputFile::finishAs(const std::string& target) {
  close();
  checkWritten(::rename(path_.c_str(), target.c_str()) == 0);
  isFinished_ = true;
}

void makeFolder(const std::string& path, bool sync) {
  std::error_code error;
  if (path.empty() || std::filesystem::is_directory(path, error)) return;
  const std::string parent = std::filesystem::path(path.substr(0, path.find_last_not_of('/') + 1)).parent_path();
  makeFolder(parent, sync);
  std::filesystem::create_directory(path, error);
  if (error) throw InputError("the folder cannot be made: " + error.message());
  if (sync) syncFolder(parent);
}

void syncFolder(const std::string& path) {
  const int folder = ::open(path.empty() ? "." : path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return checkWritten(errno == EACCES);  // One may be allowed to write there but not to read.
  const auto closing = llvm::make_scope_exit([&] { ::close(folder); });
  checkWritten(::fsync(folder) == 0 || errno == EINVAL);  // Some file systems cannot sync a folder.
}

}  // namespace metatrace
