#pragma once

// The messages of `onnx.proto`, decoded one level deep. They point into the model's bytes, and a message inside one is
// left as its bytes.

#include "metatrace/formats/mapped_file.h"
#include "metatrace/formats/sink.h"

#include <llvm/ADT/SmallVector.h>

#include <optional>
#include <vector>

namespace metatrace::onnx {

using Bytes = std::string_view;
using ByteList = llvm::SmallVector<Bytes, 4>;

constexpr uint64_t kGraphOfModel = 7;
constexpr uint64_t kValueInfoOfGraph = 13;

/// Where a model's bytes are.
struct Source {
  Bytes bytes;
  /// Empty for a model in memory, as is `file`.
  std::string path = {};
  const MappedFile* file = nullptr;
};

/// Looking at a weight's header maps the pages around it. This gives them back now and then.
class PageBudget {
public:
  explicit PageBudget(const MappedFile* file) : file_(file) {}
  void pass(Bytes bytes);
  /// Hands the bytes over in parts, between which it passes them and checks for an interruption.
  void stream(Bytes bytes, const Sink& sink);

private:
  const MappedFile* file_;
  size_t passed_ = 0;
};

struct OperatorSet {
  /// `onnx` for the default domain.
  Bytes domain;
  int64_t version = 0;
};

struct ModelMessage {
  int64_t irVersion = 0;
  std::vector<OperatorSet> operatorSets;
  Bytes graph;
  std::vector<Bytes> functions;
};

struct GraphMessage {
  std::vector<Bytes> nodes, initializers, sparseInitializers, inputs, outputs, valueInfos;
};

struct FunctionMessage {
  Bytes name, domain, overload;
  ByteList inputs, outputs, defaults;
  std::vector<Bytes> nodes;
  std::vector<OperatorSet> operatorSets;
};

struct NodeMessage {
  Bytes name, type, domain, overload;
  ByteList inputs, outputs, attributes;
  /// What PyTorch's exporter recorded.
  Bytes scopes, stackTrace;
};

struct AttributeMessage {
  /// Those of `AttributeProto.AttributeType`.
  enum class Type : uint8_t {
    Float = 1,
    Int,
    String,
    Tensor,
    Graph,
    Floats,
    Ints,
    Strings,
    SparseTensor = 11,
    TypeProto = 13,
  };

  Bytes name;
  /// Inside a function, the attribute of the call that it stands for.
  Bytes reference;
  Type type = {};
  llvm::SmallVector<int64_t, 6> integers;
  llvm::SmallVector<float, 2> reals;
  /// Its strings, or its message.
  llvm::SmallVector<Bytes, 1> parts;
};

struct TypeMessage {
  /// 0 unless it is a tensor, a sequence of tensors, or an optional one of those.
  int64_t elementType = 0;
  /// The `Dimension` messages. Absent if the rank is open.
  std::optional<ByteList> dimensions;
  bool isSequence = false;
  bool isOptional = false;
};

struct DimensionMessage {
  /// Negative if it is not given.
  int64_t value = -1;
  Bytes name;
};

/// Each throws InputError.
ModelMessage decodeModel(Bytes bytes);
GraphMessage decodeGraph(Bytes bytes, PageBudget& pages);
FunctionMessage decodeFunction(Bytes bytes);
NodeMessage decodeNode(Bytes bytes);
AttributeMessage decodeAttribute(Bytes bytes);
TypeMessage decodeType(Bytes bytes);
DimensionMessage decodeDimension(Bytes bytes);

/// Of a `ValueInfoProto`.
Bytes nameOfValue(Bytes bytes);
Bytes bytesOfType(Bytes bytes);
TypeMessage typeOfValue(Bytes bytes);

}  // namespace metatrace::onnx
