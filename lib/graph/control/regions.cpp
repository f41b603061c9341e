// Subgraphs that run once.

#include "control/control.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace {

/// The node's last two arguments are the subgraph and its operands.
std::vector<Inferred> runUnder(const Modes& modes, Interpreter& interpreter, const Node& node) {
  const ModeScope scope(modes);
  return interpreter.runBlock(node.args.last(2)[0].graph(), node.args.back().list());
}

}  // namespace

std::vector<Inferred> runWithGradMode(Interpreter& interpreter, const Node& node) {
  Modes modes = currentModes();
  modes.isGradEnabled = node.args[0].symBool().isTrue();
  return runUnder(modes, interpreter, node);
}

Modes withAutocastOn(Modes modes, std::string_view device, std::optional<DType> dtype, bool isEnabled) {
  if (device != "cpu" && device != "cuda") {
    if (isEnabled) throw Unsupported(fmt::format("autocast on {} is not known", device));
    return modes;
  }
  std::optional<DType>& mode = device == "cpu" ? modes.cpuAutocast : modes.cudaAutocast;
  const DType lower = dtype.value_or(mode.value_or(device == "cpu" ? DType::BFloat16 : DType::Float16));
  // PyTorch turns CPU autocast off for any other dtype.
  const bool isUsable = device == "cuda" || lower == DType::BFloat16 || lower == DType::Float16;
  mode = isEnabled && isUsable ? std::optional(lower) : std::nullopt;
  return modes;
}

std::vector<Inferred> runWithAutocast(Interpreter& interpreter, const Node& node) {
  const std::optional<DType> dtype = node.args[1].isNone() ? std::nullopt : std::optional(node.args[1].dtype());
  const Modes modes = withAutocastOn(currentModes(), node.args[0].string(), dtype, node.args[2].symBool().isTrue());
  return runUnder(modes, interpreter, node);
}

std::vector<Inferred> runInvokeSubgraph(Interpreter& interpreter, const Node& node) {
  const size_t fallBacks = interpreter.fallBacks();
  std::vector<Inferred> results = interpreter.runBlock(node.args[0].graph(), node.args[2].list());
  if (interpreter.fallBacks() == fallBacks) return results;
  // Every call of a subgraph has the same records, whose data-dependent symbols cannot stand for the sizes of them all.
  auto isData = [&](SymInt size) { return interpreter.env().dependsOnData(size); };
  std::optional<Inferred> unknown;
  for (Inferred& result : results) {
    const auto* integer = std::get_if<SymInt>(&result.result);
    if (result.tensor() ? llvm::none_of(result.tensor()->sizes(), isData) : !integer || !isData(*integer)) continue;
    if (!unknown) unknown = interpreter.unknownResult(node, "a size depends on data, and on a node with no rule");
    result = *unknown;
  }
  return results;
}

}  // namespace metatrace
