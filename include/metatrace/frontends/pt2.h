#pragma once

#include "metatrace/graph/graph.h"

namespace metatrace {

/// Reads a program that `torch.export.save` wrote. Weight data and sample inputs are never read, and no code runs.
/// Throws InputError, with one sentence that starts with the path, if the file is missing, damaged, of another kind,
/// or of a schema version that is not known.
std::shared_ptr<const Graph> loadPt2(const std::string& path, const RuleTable& rules = RuleTable::builtin());

/// The same for a file's bytes. The graph does not point into them.
std::shared_ptr<const Graph> readPt2(std::string_view bytes, const RuleTable& rules = RuleTable::builtin());

}  // namespace metatrace
