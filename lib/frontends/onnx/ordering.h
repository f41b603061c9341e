#pragma once

#include "onnx/messages.h"

namespace metatrace::onnx {

/// The nodes, each after those whose outputs it or its subgraphs use, and otherwise in their order. The standard asks
/// for that, but ONNX Runtime does not, and some tools leave it out. Throws InputError for a cycle.
std::vector<Bytes> inRunningOrder(const std::vector<Bytes>& nodes);

}  // namespace metatrace::onnx
