#pragma once

// The sizes that a model declares, as formulas.

#include "metatrace/graph/builder.h"
#include "onnx/messages.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/StringRef.h>

namespace metatrace::onnx {

/// The symbol for a model's name of a size. An identifier stays, unless it is reserved or ends in `_`. In any other,
/// `_` is doubled, a leading digit and each byte that is no letter or digit become `_` and two hexadecimal digits, and
/// a last `_` marks it: `batch size` gives `batch_20size_`.
std::string symbolFor(std::string_view name);
/// Undoes `symbolFor`.
std::string nameBehind(std::string_view symbol);

class Dimensions {
public:
  /// Declares the symbols of the user's inputs, which are `ValueInfoProto`s.
  Dimensions(GraphBuilder& builder, std::span<const Bytes> inputs);

  /// Absent for a type that is not followed, such as a map.
  std::optional<Record> ofInput(Bytes input);
  /// What the model claims of another value. A name that the inputs do not explain is unbacked. Absent unless it is a
  /// tensor.
  std::optional<Record> ofResult(const TypeMessage& type);

private:
  SymInt inputSize(const DimensionMessage& dimension, Bytes input, size_t position);
  /// Absent unless it is an integer expression over the inputs' names.
  std::optional<SymInt> parse(Bytes text) const;
  std::optional<SymInt> declareInside(Bytes text, const std::string& subject);

  GraphBuilder& builder_;
  llvm::DenseMap<llvm::StringRef, SymInt> byText_;
};

TensorRecord contiguousRecord(DType dtype, const Dims& sizes);

}  // namespace metatrace::onnx
