#pragma once

#include "metatrace/ops/op_call.h"

namespace metatrace {

/// For FLOPs or temporaries that cannot be known, so that a report lists them as not counted. The text must outlive the
/// rule.
inline CountFunction notCounted(std::string_view why) {
  return [why](OpCall&) -> SymInt { OpCall::unsupported(why); };
}

}  // namespace metatrace
