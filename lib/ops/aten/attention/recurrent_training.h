#pragma once

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

/// A bound on what the forward pass of one layer holds under autograd, beside its results and its reserve.
SymInt trainingScratch(OpCall& op);

}  // namespace metatrace::aten
