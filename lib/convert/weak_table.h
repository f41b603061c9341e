#pragma once

#include "metatrace/convert/identity.h"

#include <algorithm>
#include <unordered_map>

namespace metatrace {

/// Says when a container should drop its dead entries, so that each insertion pays a constant share of that.
class SweepSchedule {
public:
  bool isDue(size_t size) const { return size >= limit_; }
  void noteSweep(size_t survivors) { limit_ = std::max(kLeastLimit, 2 * survivors); }

private:
  static constexpr size_t kLeastLimit = 128;
  size_t limit_ = kLeastLimit;
};

/// Whether an entry ends when its key dies. It always ends when its value does.
enum class OnKeyDeath : uint8_t { Drop, Keep };

/// A map that keeps neither its keys nor its values alive.
template <class Value, OnKeyDeath onKeyDeath>
class WeakTable {
public:
  std::shared_ptr<Value> find(const Identity& key) const {
    const auto found = entries_.find(key.key());
    return found != entries_.end() && found->second.key.isSameAs(key) ? found->second.value.lock() : nullptr;
  }

  /// Does nothing for an anonymous key, nor for a dead one whose address a living one has taken.
  void set(const Identity& key, const std::shared_ptr<Value>& value) {
    if (!key) return;
    if (schedule_.isDue(entries_.size())) sweep();
    const auto [entry, isNew] = entries_.try_emplace(key.key());
    if (isNew || key.isAlive() || !entry->second.key.isAlive()) entry->second = {key, value};
  }

  void sweep() {
    std::erase_if(entries_, [](const auto& item) {
      return item.second.value.expired() || (onKeyDeath == OnKeyDeath::Drop && !item.second.key.isAlive());
    });
    schedule_.noteSweep(entries_.size());
  }

  size_t size() const { return entries_.size(); }

private:
  struct Entry {
    Identity key;
    std::weak_ptr<Value> value;
  };

  std::unordered_map<uint64_t, Entry> entries_;
  SweepSchedule schedule_;
};

}  // namespace metatrace
