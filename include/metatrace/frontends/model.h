#pragma once

#include "metatrace/graph/graph.h"

namespace metatrace {

/// Reads a `.pt2` file, an ONNX model or a saved graph, whichever its content says that it is.
/// Throws InputError, with one sentence that starts with the path, if the file is missing, damaged, of another kind,
/// or of a version that is not known.
std::shared_ptr<const Graph> loadModel(const std::string& path, const RuleTable& rules = RuleTable::builtin());

}  // namespace metatrace
