#include "metatrace/graph/failure.h"

namespace metatrace {

Failure failureOf(const std::exception& error) {
  if (const auto* holder = dynamic_cast<const FailureHolder*>(&error)) return holder->failure();
  const Failure::Kind kind = dynamic_cast<const ShapeError*>(&error)    ? Failure::Kind::Shape
                             : dynamic_cast<const InputError*>(&error)  ? Failure::Kind::Input
                             : dynamic_cast<const Unsupported*>(&error) ? Failure::Kind::Unsupported
                                                                        : Failure::Kind::System;
  const char* message = dynamic_cast<const std::bad_alloc*>(&error) ? "out of memory" : error.what();
  return {kind, message, message};
}

}  // namespace metatrace
