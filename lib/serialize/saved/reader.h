#pragma once

#include "json_fields.h"
#include "metatrace/graph/graph.h"

namespace metatrace::saved {

/// Reads a document whose format and version have been checked. Throws InputError, with what is wrong and where.
std::shared_ptr<const Graph> readDocument(json::Object document, const RuleTable& rules);

}  // namespace metatrace::saved
