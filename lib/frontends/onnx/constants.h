#pragma once

// Initializers and constants. Only one that is small enough to be a shape, axes or scales has its elements read.

#include "metatrace/graph/builder.h"
#include "onnx/messages.h"

#include <map>

namespace metatrace::onnx {

struct Constant {
  Bytes name;
  /// Absent for a data type that is not known.
  std::optional<DType> dtype;
  Dims sizes;
  /// Empty if they were not read.
  std::span<const Arg> elements = {};
};

/// Each method throws InputError for a tensor that is malformed.
class ConstantReader {
public:
  /// Elements go in the graph's arena, and warnings to the graph.
  ConstantReader(const Source& source, GraphBuilder& builder) : source_(source), builder_(builder) {}

  Constant dense(Bytes tensor);
  Constant sparse(Bytes tensor);
  /// The value of a `Constant` node, or an attribute that is a tensor.
  Constant ofAttribute(const AttributeMessage& attribute);

private:
  /// Absent, with a warning, if the file is absent, too short, or outside the model's folder.
  std::optional<Bytes> externalData(Bytes tensor, size_t length);

  const Source& source_;
  GraphBuilder& builder_;
  /// By location. Null for one that cannot be read.
  std::map<std::string, std::unique_ptr<MappedFile>> files_;
};

Bytes nameOfTensor(Bytes tensor);
Bytes nameOfSparseTensor(Bytes tensor);

}  // namespace metatrace::onnx
