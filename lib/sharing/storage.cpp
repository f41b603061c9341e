#include "metatrace/tensor/format.h"
#include "storage_state.h"

#include <map>

namespace metatrace::sharing {
namespace {

struct MappedStorage {
  Segment* segment;
  WeakStorage storage;
};

/// By address. Use it under the process lock.
std::map<uintptr_t, MappedStorage>& mappedStorages() {
  static auto& storages = *new std::map<uintptr_t, MappedStorage>;
  return storages;
}

std::shared_ptr<SharedStorage> enlist(const std::shared_ptr<SharedStorage>& storage) {
  Segment& segment = *storage->state().segment;
  {
    const std::lock_guard lock(processLock());
    mappedStorages()[reinterpret_cast<uintptr_t>(segment.data())] = {&segment, storage};
  }
  return knownStorages().insert(segment.key(), storage);
}

}  // namespace

SharedCache& knownStorages() {
  static auto& cache = *new SharedCache;
  return cache;
}

std::shared_ptr<SharedStorage> storageOn(std::unique_ptr<Segment> segment) {
  const std::shared_ptr<SharedStorage> storage = SharedStorage::adopt(segment->data(), segment->bytes());
  storage->state().segment = std::move(segment);
  return enlist(storage);
}

SharedStorage::SharedStorage(std::unique_ptr<State> state) : state_(std::move(state)) {}

SharedStorage::~SharedStorage() {
  if (!state_->segment) return;
  const std::lock_guard lock(processLock());
  mappedStorages().erase(reinterpret_cast<uintptr_t>(state_->segment->data()));
}

std::shared_ptr<SharedStorage> SharedStorage::allocate(size_t nbytes, Transport transport) {
  return nbytes == 0 ? adopt(nullptr, 0) : storageOn(Segment::create(nbytes, transport, nullptr));
}

std::shared_ptr<SharedStorage> SharedStorage::copyOf(const void* data, size_t nbytes, Transport transport) {
  if (!data && nbytes > 0) throw InputError("a storage that is not empty needs an address");
  return nbytes == 0 ? adopt(nullptr, 0) : storageOn(Segment::create(nbytes, transport, data));
}

std::shared_ptr<SharedStorage> SharedStorage::adopt(void* data, size_t nbytes, Device device,
                                                    std::shared_ptr<void> owner) {
  if (!device.isCpu() && !device.isCuda()) throw InputError(fmt::format("a storage on {} cannot be shared", device));
  if (!data && nbytes > 0) throw InputError("a storage that is not empty needs an address");
  return std::make_shared<SharedStorage>(std::unique_ptr<State>(new State{data, nbytes, device, {}, std::move(owner)}));
}

std::shared_ptr<SharedStorage> SharedStorage::map(int descriptor) {
  const std::shared_ptr<SharedStorage> known = knownStorages().find(Segment::keyOf(descriptor));
  return known ? known : storageOn(Segment::map(descriptor));
}

std::shared_ptr<SharedStorage> SharedStorage::containing(const void* address) {
  const auto wanted = reinterpret_cast<uintptr_t>(address);
  const std::lock_guard lock(processLock());
  const auto after = mappedStorages().upper_bound(wanted);
  if (after == mappedStorages().begin()) return nullptr;
  const auto& [start, mapped] = *std::prev(after);
  return wanted - start < mapped.segment->bytes() ? mapped.storage.lock() : nullptr;
}

void* SharedStorage::data() const { return state_->data; }
size_t SharedStorage::nbytes() const { return state_->nbytes; }
Device SharedStorage::device() const { return state_->device; }

std::shared_ptr<void> SharedStorage::owner() const {
  const std::lock_guard lock(state_->mutex);
  return state_->owner;
}

bool SharedStorage::isShared() const {
  const std::lock_guard lock(state_->mutex);
  return state_->segment != nullptr;
}

void SharedStorage::State::checkSoleOwner() const {
  if (owner.use_count() != 1)
    throw InputError("moving adopted memory into shared memory would cut off its other users; give `adopt` its only "
                     "owner, or make the storage with `allocate` or `copyOf`");
}

void SharedStorage::share(Transport transport) {
  std::shared_ptr<void> earlier;
  const std::lock_guard lock(state_->mutex);
  if (!state_->needsMove()) return;
  state_->checkSoleOwner();
  state_->segment = Segment::create(nbytes(), transport, data());
  state_->data = state_->segment->data();
  earlier = std::move(state_->owner);
  enlist(shared_from_this());
}

int SharedStorage::openDescriptor() const {
  OwnedDescriptor opened = isShared() ? state_->segment->descriptor() : OwnedDescriptor();
  if (!opened) throw InputError("the storage has no segment that this process can open");
  return opened.release();
}

void releaseNames() {
  const std::lock_guard lock(processLock());
  for (const auto& [start, mapped] : mappedStorages()) mapped.segment->leave();
}

}  // namespace metatrace::sharing
