#pragma once

// Building conditions in normal form.

#include "node.h"

namespace metatrace::detail {

/// `value kind bound`, for one of the four integer comparisons. It folds to a constant where cached bounds settle it.
SymBool compare(Kind kind, SymInt value, int64_t bound);

/// What the cached interval and congruence of a comparison's operand say about it.
Truth truthFromBounds(Kind kind, const Node* operand, Wide bound);

inline Truth truthOf(bool value) { return value ? Truth::True : Truth::False; }
inline Truth operator!(Truth truth) { return truth == Truth::Unknown ? truth : truthOf(truth == Truth::False); }

}  // namespace metatrace::detail
