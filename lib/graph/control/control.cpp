#include "control/control.h"

namespace metatrace {

std::span<const ControlOperator> controlOperators() {
  static ArgArena arena;
  static const ControlOperator operators[] = {
      {"higher_order.cond", {"(Any pred, Any true_fn, Any false_fn, Any[] operands) -> Any[]", arena}, false, runCond},
      {"higher_order.wrap_with_set_grad_enabled",
       {"(bool enable_grad, Any wrapped_func, Any[] args) -> Any[]", arena},
       true,
       runWithGradMode},
      {"higher_order.wrap_with_autocast",
       {"(str device_type, ScalarType? dtype, bool enabled, bool? cache_enabled, Any wrapped_func, Any[] args) -> "
        "Any[]",
        arena},
       true,
       runWithAutocast},
  };
  return operators;
}

const ControlOperator* findControlOperator(std::string_view name) {
  for (const ControlOperator& candidate : controlOperators())
    if (candidate.name == name) return &candidate;
  return nullptr;
}

}  // namespace metatrace
