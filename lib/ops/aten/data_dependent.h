#pragma once

// Values that depend on tensor data. Each is exact where the tensor carries its elements. Otherwise it is an unbacked
// symbol, which is the same for the same unmodified tensor.

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

/// How many elements are not zero.
SymInt countNonzero(OpCall& op, const MetaTensor& self);

/// A new size between 0 and `most`.
SymInt newBoundedSize(OpCall& op, SymInt most, std::string_view meaning);

/// The value of a tensor with one element. Throws Unsupported for a complex one.
SymScalar itemOf(OpCall& op, const MetaTensor& self);

}  // namespace metatrace::aten
