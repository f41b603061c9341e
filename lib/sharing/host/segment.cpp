#include "host/segment.h"

#include "metatrace/support/errors.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <llvm/ADT/ScopeExit.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <filesystem>

namespace metatrace::sharing {

constexpr mode_t kOwnerOnly = S_IRUSR | S_IWUSR;

static struct stat statusOfSegment(int descriptor) {
  struct stat status = {};
  if (::fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
    throw InputError("a descriptor is no shared segment");
  if (status.st_uid != ::geteuid()) throw InputError("a shared segment belongs to another user");
  return status;
}

/// A write reports a lack of memory, where a store into the mapping would end the process.
static void fillSegment(int descriptor, const char* contents, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = ::pwrite(descriptor, contents + done, bytes - done, static_cast<off_t>(done));
    if (count < 0 && errno != EINTR) failedTo("fill a shared segment");
    done += std::max<ssize_t>(count, 0);
  }
}

Segment::Segment(int descriptor, size_t mappedBytes, std::string key)
    : key_(std::move(key)), mappedBytes_(mappedBytes), bytes_(mappedBytes) {
  if (!isNamed()) kept_.emplace(descriptor);
  // The mapping keeps the lock after the descriptor is closed, so it lasts exactly as long as this process is a user.
  while (isNamed() && ::flock(descriptor, LOCK_SH) != 0)
    if (errno != EINTR) failedTo("lock a shared segment");
  void* mapping = ::mmap(nullptr, mappedBytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (mapping == MAP_FAILED) failedTo("map a shared segment");
  mapping_ = static_cast<char*>(mapping);
}

Segment::~Segment() {
  leave();
  ::munmap(mapping_, mappedBytes_);
}

size_t Segment::namedFileBytes(size_t bytes) {
  return (bytes + alignof(Trailer) - 1) / alignof(Trailer) * alignof(Trailer) + sizeof(Trailer);
}

void Segment::removeAbandoned() {
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/dev/shm", error), end; entry != end; entry.increment(error)) {
    const std::string name = "/" + entry->path().filename().string();
    if (!name.starts_with(kNamePrefix)) continue;
    const OwnedDescriptor file(::shm_open(name.c_str(), O_RDONLY | O_NONBLOCK, 0));
    struct stat status = {};
    if (!file || ::fstat(file.get(), &status) != 0 || status.st_uid != ::geteuid()) continue;
    if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0) continue;
    // The trailer of one that is still being made is zeros.
    Trailer last = {};
    if (::pread(file.get(), &last, sizeof(last), status.st_size - off_t{sizeof(last)}) == sizeof(last) &&
        last.bytes > 0 && std::cmp_equal(namedFileBytes(last.bytes), status.st_size) && last.messages == 0)
      ::shm_unlink(name.c_str());
    // A child that another thread has forked meanwhile would keep the lock.
    ::flock(file.get(), LOCK_UN);
  }
}

std::unique_ptr<Segment> Segment::create(size_t bytes, Transport transport, const void* contents) {
  if (bytes > INT64_MAX - 2 * sizeof(Trailer)) throw InputError(fmt::format("a storage cannot have {} bytes", bytes));
  const bool isNamed = transport == Transport::Named;
  static std::atomic<pid_t> sweptBy = 0;
  if (isNamed && sweptBy.exchange(::getpid()) != ::getpid()) removeAbandoned();
  const std::string name = isNamed ? std::string(kNamePrefix) + randomName() : "";
  const OwnedDescriptor file(isNamed ? ::shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, kOwnerOnly)
                                     : ::memfd_create("metatrace", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file) failedTo("make a shared segment");
  auto removal = llvm::make_scope_exit([&] { isNamed ? ::shm_unlink(name.c_str()) : 0; });
  const auto total = static_cast<off_t>(isNamed ? namedFileBytes(bytes) : bytes);
  // /dev/shm is often small, so a named segment takes its room now. The seal saves receivers from a file that shrinks.
  if (isNamed ? (errno = ::posix_fallocate(file.get(), 0, total)) != 0
              : ::fchmod(file.get(), kOwnerOnly) != 0 || ::ftruncate(file.get(), total) != 0 ||
                    ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    failedTo("make room for a shared segment");
  if (contents) fillSegment(file.get(), static_cast<const char*>(contents), bytes);

  std::unique_ptr<Segment> segment(new Segment(file.get(), total, isNamed ? name : keyOf(file.get())));
  removal.release();
  if (!isNamed) return segment;
  segment->trailer() = {1, 0, bytes};
  segment->bytes_ = bytes;
  segment->member_ = ::getpid();
  return segment;
}

std::string Segment::keyOf(int descriptor) {
  const struct stat status = statusOfSegment(descriptor);
  return fmt::format("{}:{}", status.st_dev, status.st_ino);
}

std::unique_ptr<Segment> Segment::map(int descriptor) {
  if ((::fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDWR)
    throw InputError("a shared segment is not open for writing");
  return std::unique_ptr<Segment>(new Segment(descriptor, statusOfSegment(descriptor).st_size, keyOf(descriptor)));
}

std::unique_ptr<Segment> Segment::open(const std::string& name) {
  if (!name.starts_with(kNamePrefix) ||
      name.find_first_not_of("0123456789abcdef", kNamePrefix.size()) != std::string::npos)
    throw InputError("the message names no segment of this library");
  const OwnedDescriptor file(::shm_open(name.c_str(), O_RDWR, 0));
  if (!file && (errno == ENOENT || errno == ENAMETOOLONG))
    throw InputError("a named segment is gone; a message can be received only once");
  if (!file) failedTo("open a shared segment");
  const size_t total = statusOfSegment(file.get()).st_size;
  if (total <= sizeof(Trailer) || total % alignof(Trailer) != 0) throw InputError("a named segment has a wrong size");
  std::unique_ptr<Segment> segment(new Segment(file.get(), total, name));
  segment->bytes_ = segment->trailer().bytes;
  if (segment->bytes_ > total || namedFileBytes(segment->bytes_) != total)
    throw InputError("a named segment has a wrong size");
  segment->addReference();
  segment->member_ = ::getpid();
  return segment;
}

OwnedDescriptor Segment::descriptor() const {
  if (!kept_) return OwnedDescriptor(::shm_open(key_.c_str(), O_RDWR, 0));
  OwnedDescriptor copy = kept_->copy();
  return copy && keyOf(copy.get()) == key_ ? std::move(copy) : OwnedDescriptor();
}

void Segment::addReference() {
  for (uint64_t count = references(); count > 0;)
    if (references().compare_exchange_weak(count, count + 1)) return;
  throw InputError("a named segment was removed by its last owner, so it cannot be sent any more");
}

void Segment::dropReference() {
  for (uint64_t count = references(); count > 0;)
    if (references().compare_exchange_weak(count, count - 1)) return void(count == 1 ? ::shm_unlink(key_.c_str()) : 0);
}

void Segment::addMessage() {
  addReference();
  ++std::atomic_ref(trailer().messages);
}

void Segment::dropMessage() {
  const std::atomic_ref messages(trailer().messages);
  for (uint64_t count = messages; count > 0;)
    if (messages.compare_exchange_weak(count, count - 1)) return dropReference();
}

void Segment::leave() {
  if (const pid_t member = member_.exchange(0); member != 0 && member == ::getpid()) dropReference();
}

}  // namespace metatrace::sharing
