#pragma once

// Folders and small tensors for the tests of checkpoints.

#include "metatrace/checkpoint/reader.h"
#include "metatrace/checkpoint/writer.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <set>

namespace metatrace::test {

class Folder {
public:
  Folder() : path_(std::filesystem::temp_directory_path() / "metatrace-XXXXXX") {
    if (!::mkdtemp(path_.data())) throw Error("no temporary folder");
  }
  Folder(const Folder&) = delete;
  ~Folder() { std::filesystem::remove_all(path_); }

  operator const std::string&() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

  /// Sorted, each followed by a space, and with `*` for a random tag.
  std::string names() const {
    std::multiset<std::string> sorted;
    for (const auto& file : std::filesystem::directory_iterator(path_)) {
      std::string name = file.path().filename();
      if (const size_t dot = name.find('.'); name.rfind('.') - dot == 17) name.replace(dot + 1, 16, "*");
      sorted.insert(name + " ");
    }
    return std::accumulate(sorted.begin(), sorted.end(), std::string());
  }
  std::string read(const std::string& name) const {
    std::ifstream file(*this / name);
    return {std::istreambuf_iterator<char>(file), {}};
  }
  void write(const std::string& name, const std::string& bytes) const { std::ofstream(*this / name) << bytes; }

private:
  std::string path_;
};

using Elements = std::vector<int32_t>;

/// A contiguous int32 tensor of `first`, `first + 1`, ...
inline checkpoint::TensorData counting(const Ints& sizes, int32_t first = 0) {
  checkpoint::TensorData data = checkpoint::TensorData::allocate(DType::Int32, sizes);
  auto* elements = static_cast<int32_t*>(data.first);
  std::iota(elements, elements + checkpoint::Box::whole(sizes).volume(), first);
  return data;
}

/// Those of an int32 tensor on the host, in row-major order.
inline Elements elementsOf(const checkpoint::TensorData& data) {
  Elements elements(checkpoint::Box::whole(data.sizes).volume());
  for (size_t i = 0; i < elements.size(); ++i) {
    int64_t offset = 0;
    for (size_t dim = data.sizes.size(), rest = i; dim-- > 0; rest /= data.sizes[dim])
      offset += static_cast<int64_t>(rest % data.sizes[dim]) * data.strides[dim];
    elements[i] = static_cast<const int32_t*>(data.first)[offset];
  }
  return elements;
}

inline const checkpoint::State& at(const checkpoint::State& state, std::string_view name) {
  for (const auto& [key, value] : std::get<checkpoint::Dict>(state))
    if (key == name) return value;
  throw Error("no such key");
}

inline const checkpoint::TensorData& dataAt(const checkpoint::State& state, std::string_view name) {
  return std::get<checkpoint::Tensor>(at(state, name)).shards.at(0).data;
}

inline checkpoint::State loadAll(const std::string& path) {
  const checkpoint::Checkpoint opened(path);
  checkpoint::State state = emptyState(opened.metadata());
  opened.load(state);
  return state;
}

}  // namespace metatrace::test
