#pragma once

// Reads one line of `meta-trace call`.

#include "metatrace/ops/schema.h"

#include <map>

namespace metatrace {

struct CallRequest {
  std::string_view op;
  std::vector<NamedArg> args;
  /// By the numbers that the request gave them.
  std::map<int64_t, std::shared_ptr<Storage>> storages;
  ShapeEnv env;
  ArgArena arena;
};

/// Throws InputError, with what is wrong and where.
CallRequest readCallRequest(std::string_view line);

}  // namespace metatrace
