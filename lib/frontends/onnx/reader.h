#pragma once

#include "metatrace/graph/graph.h"
#include "onnx/messages.h"

namespace metatrace::onnx {

/// ONNX has no signature, but a model starts with one of its own fields.
bool startsLikeModel(Bytes bytes);

/// Throws InputError. The graph does not point into the source.
std::shared_ptr<const Graph> readModel(const Source& source, const RuleTable& rules);

}  // namespace metatrace::onnx
