#pragma once

#include "metatrace/ops/op_call.h"
#include "metatrace/ops/policies.h"

namespace metatrace {

/// The policy under the autocast of `device`, which is the CPU or CUDA. It may record a guard, since sizes choose the
/// steps of some composite operators.
CastPolicy castPolicy(OpCall& op, DeviceType device);

}  // namespace metatrace
