#pragma once

// A node's module path and source line, from what PyTorch's exporters record.

#include <string>
#include <string_view>

namespace metatrace {

/// The path of the innermost module in `key,path,class;key,path,class`.
std::string_view innermostModule(std::string_view moduleStack);

/// The same in an ONNX node's scopes, `['', 'layers', 'layers.0', 'add_3']`, of which the last is the node.
std::string_view innermostScope(std::string_view scopes);

/// `/encoder/layer.0/output/Add`, a name of the TorchScript exporter, gives `encoder.layer.0.output`.
std::string moduleInNodeName(std::string_view name);

/// `innermostSource`, without the folders of the machine that exported the model.
std::string portableSource(std::string_view stackTrace);

}  // namespace metatrace
