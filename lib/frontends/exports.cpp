#include "metatrace/frontends/exports.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

namespace metatrace {
namespace {

bool isPyTorchFile(std::string_view file, std::string_view torchFolder) {
  const llvm::StringRef path = file;
  return path.contains("-packages/torch/") || path.contains("-packages\\torch\\") || file.starts_with("torch/") ||
         file.starts_with('<') || (!torchFolder.empty() && file.starts_with(torchFolder));
}

}  // namespace

std::string innermostSource(std::string_view stackTrace, std::string_view torchFolder) {
  std::string fallback;
  for (llvm::StringRef rest = stackTrace; !rest.empty();) {
    const size_t lineStart = rest.rfind('\n') + 1;
    llvm::StringRef line = rest.substr(lineStart).ltrim();
    rest = rest.take_front(lineStart).drop_back(lineStart > 0 ? 1 : 0);
    if (!line.consume_front("File \"")) continue;
    const auto [file, tail] = line.split("\", line ");
    const llvm::StringRef number = tail.take_while(llvm::isDigit);
    if (number.empty()) continue;
    std::string source = file.str() + ":" + number.str();
    if (!isPyTorchFile(file, torchFolder)) return source;
    if (fallback.empty() && !file.contains("torch/fx/")) fallback = std::move(source);
  }
  return fallback;
}

std::vector<size_t> loopLiterals(const Graph& graph) {
  std::vector<size_t> positions;
  if (llvm::none_of(graph.nodes, [](const Node& node) { return node.regionKind() == Region::Kind::Loop; }))
    return positions;
  for (size_t position = 0; position < graph.inputs.size(); ++position) {
    const Input& input = graph.inputs[position];
    const auto* record = std::get_if<TensorRecord>(graph.recordOf(input.value));
    if (input.kind == Input::Kind::Constant && input.target.starts_with("lifted_tensor_") && record &&
        record->meta.dtype == DType::Int64 && record->meta.sizes.empty())
      positions.push_back(position);
  }
  return positions;
}

}  // namespace metatrace
