#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <new>
#include <span>
#include <type_traits>

namespace metatrace {

/// A vector of trivially copyable elements that holds up to N of them without allocating.
/// It stands in for llvm::SmallVector in public headers, which must not depend on the user's LLVM.
template <class T, unsigned N = 6>
class InlineVector {
  static_assert(std::is_trivially_copyable_v<T>);

public:
  using value_type = T;

  InlineVector() {}  // NOLINT(modernize-use-equals-default): `= default` would zero the buffer
  InlineVector(std::initializer_list<T> items) { append({items.begin(), items.size()}); }
  InlineVector(std::span<const T> items) { append(items); }
  explicit InlineVector(size_t count, T item = T()) { resize(count, item); }
  InlineVector(const InlineVector& other) { append(other); }
  InlineVector(InlineVector&& other) noexcept { take(other); }
  ~InlineVector() { release(); }

  InlineVector& operator=(const InlineVector& other) {
    if (this == &other) return *this;
    clear();
    append(other);
    return *this;
  }
  InlineVector& operator=(InlineVector&& other) noexcept {
    if (this == &other) return *this;
    release();
    take(other);
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }
  T& front() { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& front() const { return data_[0]; }
  const T& back() const { return data_[size_ - 1]; }

  void clear() { size_ = 0; }
  void pop_back() { --size_; }
  void push_back(T item) {
    reserve(size_ + 1);
    data_[size_++] = item;
  }
  void resize(size_t count, T item = T()) {
    reserve(count);
    for (size_t i = size_; i < count; ++i) data_[i] = item;
    size_ = static_cast<uint32_t>(count);
  }
  /// `items` must not be part of this vector.
  void append(std::span<const T> items) {
    reserve(size_ + items.size());
    for (const T& item : items) data_[size_++] = item;
  }
  void insertAt(size_t index, T item) {
    push_back(item);
    for (size_t i = size_ - 1; i > index; --i) data_[i] = data_[i - 1];
    data_[index] = item;
  }
  void eraseAt(size_t index) {
    for (size_t i = index + 1; i < size_; ++i) data_[i - 1] = data_[i];
    --size_;
  }

private:
  static constexpr size_t kItemBytes = sizeof(T[1]);

  T* buffer() { return reinterpret_cast<T*>(buffer_); }
  void reserve(size_t count) {
    if (count > capacity_) [[unlikely]]
      grow(2 * count);
  }
  [[gnu::noinline]] void grow(size_t capacity) {
    T* larger = static_cast<T*>(::operator new(capacity* kItemBytes));
    std::memcpy(static_cast<void*>(larger), data_, size_ * kItemBytes);
    release();
    data_ = larger;
    capacity_ = static_cast<uint32_t>(capacity);
  }
  void release() {
    if (data_ != buffer()) ::operator delete(data_);
  }
  void take(InlineVector& other) {
    size_ = other.size_;
    capacity_ = other.capacity_;
    data_ = other.data_ == other.buffer() ? buffer() : other.data_;
    if (data_ == buffer())
      for (uint32_t i = 0; i < size_; ++i) data_[i] = other.data_[i];
    other.data_ = other.buffer();
    other.size_ = 0;
    other.capacity_ = N;
  }

  T* data_ = buffer();
  uint32_t size_ = 0;
  uint32_t capacity_ = N;
  alignas(T) unsigned char buffer_[N * kItemBytes];
};

}  // namespace metatrace
