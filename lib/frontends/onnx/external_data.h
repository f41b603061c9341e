#pragma once

// The files in which a model keeps tensors, and the fields that name them. Everything throws InputError.

#include "onnx/messages.h"
#include "onnx/wire.h"

#include <deque>
#include <filesystem>
#include <map>

namespace metatrace::onnx {

/// The real path of a regular file inside the model's folder, or among the blobs of its hub cache. The error's message
/// says why the location names no such file.
std::filesystem::path findExternalFile(const std::string& modelPath, const std::string& location);

/// What each location is to be in a copy of the model.
using Locations = std::map<std::string, std::string, std::less<>>;

/// Every location in a model, at any depth, each mapped to itself.
Locations findLocations(Bytes model, PageBudget& pages);

/// A message that is made of parts of another one and of new bytes, so that weights are not held in memory.
class Splice {
public:
  /// The kinds of message in which there can be a location.
  enum class Message : uint8_t { Model, Training, Function, Graph, Node, Attribute, SparseTensor, Tensor, Entry };

  /// Without `locations`, none changes.
  Splice(const Locations* locations, PageBudget& pages) : locations_(locations), pages_(pages) {}

  /// Appends a field of such a message, with the locations in it changed.
  void keep(Message holder, const Fields& field);
  void add(std::string bytes) { append(owned_.emplace_back(std::move(bytes))); }
  /// Appends a field that is a message, whose content `fill` appends.
  template <class Fill>
  void nest(uint64_t number, const Fill& fill) {
    const size_t header = parts_.size();
    const uint64_t before = size_;
    parts_.emplace_back();
    fill();
    parts_[header] = owned_.emplace_back(fieldHeader(number, size_ - before));
    size_ += parts_[header].size();
  }

  const std::vector<Bytes>& parts() const { return parts_; }

private:
  void append(Bytes bytes);

  const Locations* locations_;
  PageBudget& pages_;
  std::vector<Bytes> parts_;
  std::deque<std::string> owned_;
  uint64_t size_ = 0;
};

}  // namespace metatrace::onnx
