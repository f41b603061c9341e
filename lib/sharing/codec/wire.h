#pragma once

// A message's fields, in this machine's own byte order. Both ends must be of one release.

#include "metatrace/tensor/meta_tensor.h"

#include <unordered_map>

namespace metatrace::sharing {

[[noreturn]] inline void refuseMessage(std::string_view problem) {
  throw InputError("the message is malformed: " + std::string(problem));
}

struct WireWriter {
  template <class... Numbers>
  void put(Numbers... numbers) {
    (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof(numbers)), ...);
  }
  void count(size_t number) { put(uint64_t{number}); }
  void text(std::string_view value) {
    count(value.size());
    bytes += value;
  }
  void ints(const Ints& values) {
    count(values.size());
    for (const int64_t value : values) put(value);
  }
  void device(Device value) { put(value.type, value.index); }
  void optional(std::optional<int64_t> value) { put(value.has_value(), value.value_or(0)); }

  std::string bytes;
};

/// Whatever is out of range throws InputError.
struct WireReader {
  std::string_view take(size_t length) {
    if (length > rest.size()) refuseMessage("it is cut short");
    const std::string_view taken = rest.substr(0, length);
    rest.remove_prefix(length);
    return taken;
  }
  template <class T>
  T get() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }
  bool flag() { return get<uint8_t>() != 0; }
  template <class Enum>
  Enum upTo(Enum last) {
    const auto value = get<uint8_t>();
    if (value > static_cast<uint8_t>(last)) refuseMessage("it has a kind that this release does not know");
    return static_cast<Enum>(value);
  }
  /// Of things that follow, each of which takes at least a byte.
  size_t count(size_t most = SIZE_MAX) {
    const auto number = get<uint64_t>();
    if (number > rest.size() || number > most) refuseMessage("a count is too large");
    return number;
  }
  template <class Table>
  const auto& among(const Table& table) {
    const auto index = get<uint64_t>();
    if (index >= table.size()) refuseMessage("it refers to a part that it does not have");
    return table[index];
  }
  std::string_view text() { return take(count()); }
  Ints ints() {
    Ints values(count(kHighestRank));
    for (int64_t& value : values) value = get<int64_t>();
    return values;
  }
  DType dtype() { return upTo(DType::String); }
  Device device() { return {upTo(DeviceType::Mtia), get<int16_t>()}; }
  std::optional<int64_t> optional() {
    const bool isThere = flag();
    const auto value = get<int64_t>();
    return isThere ? std::optional(value) : std::nullopt;
  }

  std::string_view rest;
};

/// Numbers objects in the order in which they are met. One that is new is written in place, after its number, which the
/// reader knows as new by its being the next.
class Numbering {
public:
  /// Writes the number, and returns whether the object itself must follow.
  bool mention(const void* object, WireWriter& out) {
    const auto [entry, isNew] = numbers_.try_emplace(object, numbers_.size());
    out.count(entry->second);
    return isNew;
  }

private:
  std::unordered_map<const void*, size_t> numbers_;
};

/// The reader's side of that.
template <class Object>
class Numbered {
public:
  template <class Read>
  Object mentioned(WireReader& in, const Read& read) {
    constexpr int kDeepest = 256;
    const auto number = in.get<uint64_t>();
    if (number == objects_.size()) {
      if (++depth_ > kDeepest) refuseMessage("its parts are nested too deep");
      objects_.emplace_back();
      Object object = read();
      objects_[number] = std::move(object);
      --depth_;
    }
    if (number >= objects_.size() || !objects_[number]) refuseMessage("it refers to a part that it does not have");
    return objects_[number];
  }

private:
  std::vector<Object> objects_;
  int depth_ = 0;
};

}  // namespace metatrace::sharing
