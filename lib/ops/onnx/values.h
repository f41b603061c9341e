#pragma once

// What the ONNX rules share. Every tensor is contiguous and fills its storage, and no operator writes to an operand.

#include "metatrace/ops/op_call.h"
#include "metatrace/tensor/contents.h"

namespace metatrace::onnx {

using Elements = std::span<const SymScalar>;

/// Requires that no size is negative. A size that is computed from raw data becomes an unbacked symbol of its own, so
/// that a runtime can read every symbol of a formula off some tensor's sizes.
MetaTensor newTensor(OpCall& op, Dims sizes, DType dtype);
MetaTensor newSameSizes(OpCall& op, const MetaTensor& tensor, std::optional<DType> dtype = std::nullopt);
/// A view with as many elements.
MetaTensor reshaped(OpCall& op, const MetaTensor& tensor, Dims sizes);
/// The rule of an operator whose one result has the sizes and the dtype of its first input.
void likeInput(OpCall& op);

/// A size that only data or an absent constant decides.
SymInt dataSize(OpCall& op, std::string_view meaning, std::optional<SymInt> atMost = std::nullopt);
Dims dataSizes(OpCall& op, int64_t count, std::string_view meaning);

/// The elements in row-major order, if they are known. Those of an empty tensor are.
std::optional<Elements> knownElements(const MetaTensor& tensor);
/// Said size by size, which gives shorter guards than the product does.
SymBool hasNoElement(const Dims& sizes);
/// Whether a tensor of these sizes can carry its elements.
bool isSmall(const Dims& sizes);
/// For a result that holds each element of `source`, and no other.
void keepBounds(const MetaTensor& source, const MetaTensor& result);

/// The elements of an integer tensor. Each unknown one becomes an unbounded symbol, the same whenever it is asked for.
/// Throws Unsupported if there are too many, or data decides how many.
Dims integersOf(OpCall& op, const MetaTensor& tensor);
/// The same for an argument that is an input in one version of an operator and an attribute in another. None is empty.
Dims integersOf(OpCall& op, ArgKey key);
/// For a list that must have that length, which the tensor's sizes need not show.
Dims integersOf(OpCall& op, ArgKey key, int64_t count);
/// For a list on whose length the result's rank hangs. Throws UnknownRank, with `result`, if that is not fixed.
Dims shapeArgument(OpCall& op, ArgKey key, DType result);
/// For an argument that has one element.
SymInt integerOf(OpCall& op, ArgKey key);
/// Plain integers, such as axes. Absent unless each is a known number.
std::optional<Ints> constantsOf(OpCall& op, ArgKey key);
/// Absent unless each is known.
std::optional<std::vector<SymFloat>> floatsOf(OpCall& op, ArgKey key);
/// Whether the formula holds an element that `integersOf` could not know.
bool holdsRawData(const ShapeEnv& env, SymInt value);

/// In [0, rank), where a negative one counts from the end.
int64_t axisIn(OpCall& op, int64_t axis, int64_t rank);
/// The same for each, and none may repeat.
Ints axesIn(OpCall& op, Ints axes, int64_t rank);

void requireRank(OpCall& op, const MetaTensor& tensor, int64_t rank, std::string_view what);
void requireSameDType(OpCall& op, const MetaTensor& a, const MetaTensor& b);
/// The dtype that an integer attribute names, as `TensorProto.DataType` numbers them. None and 0 give `otherwise`.
DType dtypeAttribute(OpCall& op, ArgKey key, std::optional<DType> otherwise = std::nullopt);

/// The usual side of a choice: true, with a guard if need be, unless it is disproved.
inline bool prefer(OpCall& op, SymBool usual, std::string_view reason) { return op.env().tryRequire(usual, reason); }
/// An attribute that is 0, 1 or absent. Throws Unsupported for another number, which kernels read in different ways.
bool switchOf(OpCall& op, ArgKey key);
/// How many dimensions the argument `axes` removes, where data says which. Throws UnknownRank if some may repeat.
int64_t countOfDataAxes(OpCall& op);

/// `excuse or condition`, or the condition alone if that is the same.
SymBool unless(OpCall& op, SymBool excuse, SymBool condition);
/// Integer division as C does it.
SymInt divideTowardZero(OpCall& op, SymInt a, SymInt b);

/// The sizes from `first` up to `last`.
inline Dims sizesBetween(const Dims& sizes, size_t first, size_t last) {
  return std::span<const SymInt>(sizes).subspan(first, last - first);
}

/// Adds one rule for each of the space-separated names, such as `Abs.6 Acos.7`.
void addEach(RuleTable& rules, std::string_view names, std::string_view schema, const RuleFunction& function,
             std::string_view domain = "onnx");

}  // namespace metatrace::onnx
