#pragma once

// The built-in operators with subgraphs that a builder of graphs makes by itself.

#include "metatrace/ops/region.h"

namespace metatrace {

/// `(pred, true_fn, false_fn, operands)`.
constexpr std::string_view kCondOperator = "higher_order.cond";
/// `(enable_grad, wrapped_func, args...)`.
constexpr std::string_view kGradModeOperator = "higher_order.wrap_with_set_grad_enabled";
/// `(device_type, dtype, enabled, cache_enabled, wrapped_func, args...)`.
constexpr std::string_view kAutocastOperator = "higher_order.wrap_with_autocast";

/// The condition under which `cond` takes its first branch.
SymBool truthOfPredicate(ShapeEnv& env, const Inferred& predicate);

}  // namespace metatrace
