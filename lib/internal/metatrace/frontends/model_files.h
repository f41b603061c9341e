#pragma once

#include <string>

namespace metatrace {

/// Throws InputError if `output` is the `.pt2` file or the ONNX model at `model`, or holds its external data. A saved
/// graph has no weights, so it could not stand in for them. It may replace the saved graph that it was read from.
void checkIsNoFileOfModel(const std::string& output, const std::string& model);

}  // namespace metatrace
