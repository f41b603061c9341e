#pragma once

// The field `target` of a saved graph.

#include "json_fields.h"
#include "metatrace/graph/builder.h"
#include "metatrace/serialize/value_writer.h"

namespace metatrace::saved {

void writeTarget(JsonWriter& out, const Graph& graph);
/// From the whole document, once the graph has its records.
void readTarget(json::Object document, GraphBuilder& builder);

}  // namespace metatrace::saved
