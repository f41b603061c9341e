#include "onnx/operators.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>

namespace metatrace::onnx {
namespace {

/// Rules of later sets of other domains are not looked for.
constexpr int64_t kHighestVersion = 1000;

uint32_t versionOf(Bytes domain, const std::vector<OperatorSet>& sets) {
  std::optional<int64_t> version;
  for (const OperatorSet& set : sets)
    if (set.domain == domain) version = set.version;
  if (domain == "onnx" && !version) throw InputError("the ONNX model does not say which operator set it uses");
  if (domain == "onnx" && *version > kNewestOperatorSet)
    throw InputError(
        fmt::format("it uses ONNX operator set {}, and this release knows only up to {}, so upgrade meta-trace",
                    *version, kNewestOperatorSet));
  return std::clamp<int64_t>(version.value_or(1), 0, kHighestVersion);
}

}  // namespace

Operators::Found Operators::find(Bytes domain, Bytes type, int64_t version) const {
  const std::string stem = fmt::format("{}.{}", domain, type);
  for (std::string name = stem; version >= 0; --version) {
    name.resize(stem.size());
    if (version > 0) (name += '.') += std::to_string(version);
    const Rule* rule = builder_.findRule(name);
    // PyTorch's operators have no meaning in ONNX, whatever a domain is called.
    if (!rule || (version == 0 && RuleTable::builtin().find(name))) continue;
    const std::vector<Parameter> results = rule->schema.results();
    const bool isOpen = llvm::any_of(results, [](const Parameter& result) { return result.isList; });
    return {builder_.arena().save(name), &rule->schema, isOpen ? 0 : results.size(),
            rule->schema.find("outputs").has_value()};
  }
  return {builder_.arena().save(stem)};
}

const Operators::Found& Operators::lookUp(const NodeMessage& node, const std::vector<OperatorSet>& sets) {
  const uint32_t version = versionOf(node.domain, sets);
  Found& found = found_[node.type];
  if (found.domain != node.domain || found.version != version) {
    found = find(node.domain, node.type, version);
    found.domain = node.domain;
    found.version = version;
  }
  return found;
}

void Operators::addNode(const NodeMessage& node, const std::vector<OperatorSet>& sets, Args inputs,
                        const NamedArgs& attributes, Args outputs, Location location) {
  const Found& found = lookUp(node, sets);
  while (!inputs.empty() && inputs.back().isNone()) inputs.pop_back();
  NamedArgs args;
  std::span<const Arg> rest = inputs;
  for (const Parameter& parameter : found.schema ? found.schema->parameters() : std::span<const Parameter>()) {
    if (parameter.isKeywordOnly || rest.empty()) break;
    args.push_back({{}, parameter.isList ? Arg::ofList(builder_.arena().save(rest)) : rest.front()});
    rest = rest.subspan(parameter.isList ? rest.size() : 1);
  }
  for (const Arg& input : rest) args.push_back({{}, input});
  args.append(attributes);
  if (found.countsOutputs) {
    args.push_back({"outputs", Arg(SymInt(outputs.size()))});
  } else if (found.results > 0) {
    while (outputs.size() > found.results && outputs.back().isNone()) outputs.pop_back();
    outputs.resize(std::max(outputs.size(), found.results));
  }
  builder_.addCall(found.name, args, outputs, {location}, node.name);
}

}  // namespace metatrace::onnx
