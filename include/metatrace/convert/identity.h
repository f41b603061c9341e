#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace metatrace {

/// Tells one of a runtime's objects from every other, living or dead, without keeping it alive.
/// A default-constructed one is anonymous: it is the same as nothing, not even itself.
class Identity {
public:
  Identity() = default;
  template <class T>
  Identity(const std::shared_ptr<T>& object) : key_(reinterpret_cast<uintptr_t>(object.get())), object_(object) {}
  /// For a runtime with its own weak references. No other object may get `key` while a copy of `isAlive` exists, as is
  /// the case for the address of a weak reference's control block. The key 0 is anonymous.
  Identity(uint64_t key, std::function<bool()> isAlive) : key_(key), isAlive_(std::move(isAlive)) {}
  /// A number that is never given to another object, which suits a description that is sent elsewhere. It never dies.
  explicit Identity(uint64_t number) : Identity(number, [] { return true; }) {}

  explicit operator bool() const { return key_ != 0; }
  uint64_t key() const { return key_; }
  bool isAlive() const { return isAlive_ ? isAlive_() : !object_.expired(); }
  bool isSameAs(const Identity& other) const {
    return key_ != 0 && key_ == other.key_ && !object_.owner_before(other.object_) &&
           !other.object_.owner_before(object_);
  }

private:
  uint64_t key_ = 0;
  std::weak_ptr<const void> object_;
  std::function<bool()> isAlive_;
};

}  // namespace metatrace
