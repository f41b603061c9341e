#include "metatrace/formats/byte_source.h"
#include "metatrace/support/errors.h"
#include "metatrace/support/interruption.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <system_error>

namespace metatrace {

[[noreturn]] static void failToRead() {
  throw InputError("it cannot be read: " + std::generic_category().message(errno));
}

struct OpenFile {
  /// Opening a pipe would wait for its writer.
  explicit OpenFile(const std::string& path) : descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (descriptor < 0) failToRead();
    ::fstat(descriptor, &status);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { ::close(descriptor); }

  int descriptor;
  struct stat status = {};
};

/// Holds the files that were opened last.
struct FilePool::State {
  std::shared_ptr<OpenFile> open(const std::string& path) {
    return recent[opened++ % recent.size()] = std::make_shared<OpenFile>(path);
  }

  std::mutex mutex;
  std::array<std::shared_ptr<OpenFile>, 64> recent;
  size_t opened = 0;
};

namespace {

/// No signal cuts a read from a file short.
constexpr size_t kLongestRead = size_t{1} << 23;

class PooledFile : public ByteSource {
public:
  PooledFile(std::shared_ptr<FilePool::State> pool, std::string path, const std::shared_ptr<OpenFile>& file)
      : ByteSource(file->status.st_size), pool_(std::move(pool)), path_(std::move(path)), first_(file->status),
        file_(file) {}

private:
  std::shared_ptr<OpenFile> reopened() {
    const std::lock_guard lock(pool_->mutex);
    if (std::shared_ptr<OpenFile> file = file_.lock()) return file;
    std::shared_ptr<OpenFile> file = pool_->open(path_);
    if (file->status.st_ino != first_.st_ino || file->status.st_size != first_.st_size)
      throw InputError("it was replaced while it was being read");
    file_ = file;
    return file;
  }

  void readInside(uint64_t offset, std::span<char> target) override {
    const std::shared_ptr<OpenFile> file = reopened();
    while (!target.empty()) {
      checkInterruption();
      const ssize_t count =
          ::pread(file->descriptor, target.data(), std::min(target.size(), kLongestRead), static_cast<off_t>(offset));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) failToRead();
      if (count == 0) throw InputError("it was cut short while it was being read");
      offset += count;
      target = target.subspan(count);
    }
  }

  std::shared_ptr<FilePool::State> pool_;
  std::string path_;
  struct stat first_;
  std::weak_ptr<OpenFile> file_;
};

}  // namespace

FilePool::FilePool() : state_(std::make_shared<State>()) {}

Source FilePool::open(const std::string& path) const {
  const std::lock_guard lock(state_->mutex);
  const std::shared_ptr<OpenFile> file = state_->open(path);
  if (!S_ISREG(file->status.st_mode))
    throw InputError(S_ISDIR(file->status.st_mode) ? "it is a folder" : "it is not a regular file");
  return std::make_shared<PooledFile>(state_, path, file);
}

}  // namespace metatrace
