#pragma once

#include "metatrace/symbolic/shape_env.h"

namespace metatrace {

/// The answer to a yes-or-no question.
struct Verdict {
  Truth truth = Truth::Unknown;
  /// Completes "it is unknown, because". Empty for any other answer.
  std::string whyUnknown = {};
};

}  // namespace metatrace
