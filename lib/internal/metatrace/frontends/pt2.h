#pragma once

#include "metatrace/graph/graph.h"

namespace metatrace {

/// Reads a zip that `torch.export.save` wrote. Weight data and sample inputs are never read, no code runs, and the
/// graph does not point into the bytes. Throws InputError if it is damaged, of another kind, or of a version that is
/// not known.
std::shared_ptr<const Graph> readPt2(std::string_view bytes, const RuleTable& rules = RuleTable::builtin());

}  // namespace metatrace
