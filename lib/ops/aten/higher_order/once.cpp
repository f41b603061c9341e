// Subgraphs that run once.

#include "aten/higher_order/higher_order.h"
#include "metatrace/ops/builtin_regions.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>

namespace metatrace::aten {
namespace {

void setGradMode(std::span<const Arg> args, Modes& modes) { modes.isGradEnabled = args[0].symBool().isTrue(); }

/// `cache_enabled` is not read: `torch.export` records false also for a block that caches, as one does by default.
void setAutocast(std::span<const Arg> args, Modes& modes) {
  const std::string_view device = args[0].string();
  const bool isEnabled = args[2].symBool().isTrue();
  modes.isInAutocastBlock = true;
  if (device != "cpu" && device != "cuda") {
    if (isEnabled) throw Unsupported(fmt::format("autocast on {} is not known", device));
    return;
  }
  std::optional<DType>& mode = device == "cpu" ? modes.cpuAutocast : modes.cudaAutocast;
  const DType lower =
      args[1].isNone() ? mode.value_or(device == "cpu" ? DType::BFloat16 : DType::Float16) : args[1].dtype();
  // PyTorch turns CPU autocast off for any other dtype.
  const bool isUsable = device == "cuda" || lower == DType::BFloat16 || lower == DType::Float16;
  mode = isEnabled && isUsable ? std::optional(lower) : std::nullopt;
}

std::vector<Inferred> runInvokeSubgraph(RegionCall& call) {
  const size_t fallBacks = call.fallBacks();
  std::vector<Inferred> results = call.runBody();
  if (call.fallBacks() == fallBacks) return results;
  // Every call of a subgraph has the same records, whose data-dependent symbols cannot stand for the sizes of them all.
  auto isData = [&](SymInt size) { return call.env().dependsOnData(size); };
  std::optional<Inferred> unknown;
  for (Inferred& result : results) {
    const auto* integer = std::get_if<SymInt>(&result.result);
    if (result.tensor() ? llvm::none_of(result.tensor()->sizes(), isData) : !integer || !isData(*integer)) continue;
    if (!unknown) unknown = call.unknownResult("a size depends on data, and on a node with no rule");
    result = *unknown;
  }
  return results;
}

}  // namespace

void registerRegionsThatRunOnce(RuleTable& rules) {
  constexpr Region::Kind kOnce = Region::Kind::Once;
  rules.add(kGradModeOperator, "(bool enable_grad, Any wrapped_func, Any[] args) -> Any[]")
      .region({.kind = kOnce, .body = 1, .operands = 2, .isVariadic = true, .setModes = setGradMode});
  rules
      .add(kAutocastOperator,
           "(str device_type, ScalarType? dtype, bool enabled, bool? cache_enabled, Any wrapped_func, Any[] args) "
           "-> Any[]")
      .region({.kind = kOnce, .body = 4, .operands = 5, .isVariadic = true, .setModes = setAutocast});
  rules.add("higher_order.invoke_subgraph", "(Any subgraph, str? identifier, Any?[] operands) -> Any[]")
      .region({.kind = kOnce, .function = runInvokeSubgraph, .body = 0, .operands = 2, .isVariadic = true});
  rules.add("higher_order.hints_wrapper", "(Any body_fn, Any?[] args, Any kwargs, Any hints) -> Any[]")
      .region({.kind = kOnce, .body = 0, .operands = 1});
}

}  // namespace metatrace::aten
