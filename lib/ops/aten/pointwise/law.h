#pragma once

// What most pointwise operators have in common, so that one of them is a row in a table.

#include "aten/pointwise/dtype_checks.h"
#include "aten/pointwise/folding.h"

namespace metatrace::aten {

enum class Yields : uint8_t {
  /// The operands' common dtype.
  Common,
  /// Likewise, but integers and booleans are first promoted to the default float.
  Inexact,
  Bool,
};

struct Law {
  /// The kinds of dtype that the operator computes in.
  Kinds kinds = kAnyKind;
  Yields yields = Yields::Common;
  /// What else eager needs, given the dtype that it computes in.
  void (*check)(OpCall& op, DType dtype) = nullptr;
  Fold fold = nullptr;
  RealFold realFold = nullptr;
  /// Records what else is known of the new result's data.
  void (*follow)(OpCall&, std::span<const Arg> operands, const MetaTensor& result) = nullptr;
};

constexpr Writing kCasts{.casts = true};
constexpr Writing kSameDType{};

/// `elementwise`, with the checks that TensorIterator makes of devices and of an `out=` tensor.
MetaTensor iterate(OpCall& op, const TensorList& operands, DType dtype,
                   std::optional<DType> computeType = std::nullopt);

/// For a kernel that is handed `empty_like(like)` to write to. That tensor is resized, and loses its layout, if the
/// operands broadcast to other sizes.
MetaTensor iterateIntoLike(OpCall& op, const MetaTensor& like, const TensorList& operands);

/// The result of an operator that promotes and broadcasts its operands, which are tensors and numbers. Their order
/// settles ties between their strides.
MetaTensor pointwise(OpCall& op, const Law& law, std::span<const Arg> operands);
inline MetaTensor pointwise(OpCall& op, const Law& law, std::initializer_list<Arg> operands) {
  return pointwise(op, law, std::span(operands.begin(), operands.size()));
}

/// Requires one device of all tensors, except those on the CPU that have no dimensions.
void requireOneDevice(OpCall& op, const TensorList& operands);

/// Requires that every operand has the first one's dtype, and returns it.
DType requireOneDType(OpCall& op, const TensorList& operands);

/// The rule that applies a law to the parameters at the given positions.
RuleFunction ruleOf(const Law& law, const Ints& positions);
inline RuleFunction unaryRule(const Law& law) { return ruleOf(law, {0}); }
inline RuleFunction binaryRule(const Law& law) { return ruleOf(law, {0, 1}); }

/// `aten.name.overload`.
std::string ruleName(std::string_view name, std::string_view overload = "default");

constexpr std::string_view kOfTensor = "(Tensor self) -> Tensor";
constexpr std::string_view kOfTensors = "(Tensor self, Tensor other) -> Tensor";
constexpr std::string_view kOfTensorAndScalar = "(Tensor self, Scalar other) -> Tensor";
constexpr std::string_view kOfScalarAndTensor = "(Scalar self, Tensor other) -> Tensor";

/// Adds the overloads `Tensor` and `Scalar`, each with its in-place and `out=` forms.
void addTensorAndScalarForms(RuleTable& rules, std::string_view name, const Law& law);

}  // namespace metatrace::aten
