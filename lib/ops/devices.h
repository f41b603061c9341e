#pragma once

#include "metatrace/ops/op_call.h"

namespace metatrace {

/// Refuses a call whose operands are on devices that the operator's `DevicePolicy` does not let it mix.
void checkDevices(const OpCall& op, std::span<const Arg> args);

}  // namespace metatrace
