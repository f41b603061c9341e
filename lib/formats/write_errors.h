#pragma once

#include "metatrace/support/errors.h"

#include <string>
#include <system_error>

namespace metatrace {

[[noreturn]] inline void failToWrite(const std::string& reason) { throw InputError("it cannot be written: " + reason); }

/// Gives the system's reason.
inline void checkWritten(bool hasSucceeded) {
  if (!hasSucceeded) failToWrite(std::generic_category().message(errno));
}

}  // namespace metatrace
