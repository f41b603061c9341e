#pragma once

// Which kernels take a conjugated or negated view as it is.

#include "metatrace/ops/rule_table.h"

namespace metatrace {

/// Whether the dispatcher copies such an operand before it calls the kernel of an operator that is no view.
bool copiesLazyView(const Rule& rule, const MetaTensor& operand);

}  // namespace metatrace
