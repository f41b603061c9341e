#pragma once

#include "metatrace/ops/op_call.h"

namespace metatrace {

/// Refuses a call of an ATen operator whose operands are on several devices, where eager does.
void checkDevices(const OpCall& op, std::span<const Arg> args);

}  // namespace metatrace
