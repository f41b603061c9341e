#include "metatrace/sharing/storage.h"
#include "process.h"

namespace metatrace::sharing {

std::shared_ptr<SharedStorage> SharedCache::find(const std::string& key) const {
  const std::lock_guard lock(processLock());
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : found->second.lock();
}

std::shared_ptr<SharedStorage> SharedCache::insert(const std::string& key,
                                                   const std::shared_ptr<SharedStorage>& storage) {
  const std::lock_guard lock(processLock());
  WeakStorage& entry = entries_[key];
  if (std::shared_ptr<SharedStorage> living = entry.lock()) return living;
  entry = storage;
  if (entries_.size() > limit_) {
    std::erase_if(entries_, [](const auto& each) { return each.second.isExpired(); });
    limit_ = std::max(kLeastLimit, 2 * entries_.size());
  }
  return storage;
}

size_t SharedCache::size() const {
  const std::lock_guard lock(processLock());
  return entries_.size();
}

size_t SharedCache::limit() const {
  const std::lock_guard lock(processLock());
  return limit_;
}

}  // namespace metatrace::sharing
