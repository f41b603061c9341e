#pragma once

#include "metatrace/formats/sink.h"
#include "objects.h"

namespace metatrace::python {

/// What `write` hands to its sink, as one string. It is decoded in parts, so that an interruption never waits for a
/// copy of the whole. Bytes that are not UTF-8 are replaced.
nb::str collectText(const std::function<void(const Sink&)>& write);

}  // namespace metatrace::python
