#include "pt2/guards.h"

#include "metatrace/frontends/exports.h"
#include "metatrace/symbolic/parser.h"

#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>

#include <cmath>

namespace metatrace::pt2 {
namespace {

using llvm::StringRef;

constexpr size_t kLongestQuote = 160;

std::string shortened(StringRef text) {
  return text.size() <= kLongestQuote ? text.str() : text.take_front(kLongestQuote).str() + "...";
}

/// Reads the path from the caller's arguments to each flattened input.
class InputPaths {
public:
  explicit InputPaths(const CallSignature& call) : namedTuples_(call.namedTuples) {
    for (size_t i = 0; i < call.userInputs.size(); ++i) inputs_.add({"flat_args", std::to_string(i)}, i);
    const std::optional<Json> names =
        call.signature ? optionalField(*call.signature, "forward_arg_names") : std::nullopt;
    if (!names) return;
    simdjson::dom::parser parser;
    const std::string_view inSpec = (*call.signature)["in_spec"];
    const Json argsAndKwargs = parser.parse(inSpec.data(), inSpec.size()).at(1)["children_spec"];
    size_t position = 0;
    for (const Json group : argsAndKwargs.get_array())
      for (const Json tree : group["children_spec"].get_array())
        walk(tree, {std::string(names->at(position++).get_string().value())});
  }

  const GuardedInputs& inputs() const { return inputs_; }

private:
  /// A dictionary's context lists its keys, and a dataclass's starts with its fields. A sequence has none.
  std::vector<std::string> keysOf(Json tree) const {
    std::vector<std::string> keys;
    const std::optional<Json> context = optionalField(tree, "context");
    if (!context || !context->is_string()) return keys;
    const std::string_view text = *context;
    simdjson::dom::parser parser;
    simdjson::dom::array list;
    if ((!namedTuples_ || (*namedTuples_)[text]["field_names"].get(list)) &&
        parser.parse(text.data(), text.size()).get(list))
      return keys;
    if (list.size() > 0 && list.at(0).is_array()) list = list.at(0).get_array();
    for (const Json key : list)
      keys.push_back(key.is_string() ? std::string(key.get_string().value()) : simdjson::minify(key));
    return keys;
  }

  void walk(Json tree, const std::vector<std::string>& path) {
    if (!optionalField(tree, "type")) {
      inputs_.add(path, leaves_++);
      return;
    }
    const simdjson::dom::array children = tree["children_spec"];
    const std::vector<std::string> keys = keysOf(tree);
    size_t index = 0;
    for (const Json child : children) {
      std::vector<std::string> longer = path;
      longer.push_back(keys.size() == children.size() ? keys[index] : std::to_string(index));
      walk(child, longer);
      ++index;
    }
  }

  std::optional<Json> namedTuples_;
  GuardedInputs inputs_;
  size_t leaves_ = 0;
};

/// Gives `L['x'].size()[1]` and the like their formulas.
class InputResolver {
public:
  InputResolver(const CallSignature& call, const Graph& graph)
      : paths_(call), inputs_(call.userInputs), graph_(graph) {}

  SymScalar operator()(std::string_view name) {
    if (const auto found = known_.find(name); found != known_.end()) return found->second;
    const std::optional<SymScalar> value = name == "inf" ? SymFloat(HUGE_VAL) : resolve(name);
    if (!value) throw InputError(fmt::format("{} is not a size of an input", shortened(name)));
    return known_[name] = *value;
  }

private:
  std::optional<SymScalar> resolve(std::string_view name) const {
    const auto found = paths_.inputs().find(name);
    if (!found || found->first >= inputs_.size()) return std::nullopt;
    const Arg& input = inputs_[found->first];
    StringRef text = found->second;
    if (input.isNumber() && text.empty()) return input.scalar();
    const Record* record = input.kind() == Arg::Kind::Value ? graph_.recordOf(input.value()) : nullptr;
    if (const auto* scalar = std::get_if<SymScalar>(record); scalar && text.empty()) return *scalar;
    const auto* tensor = std::get_if<TensorRecord>(record);
    if (!tensor) return std::nullopt;

    if (text == ".storage_offset()") return tensor->meta.offset;
    const bool isSize = text.consume_front(".size()[");
    size_t dim = 0;
    if ((!isSize && !text.consume_front(".stride()[")) || text.consumeInteger(10, dim) || text != "]" ||
        dim >= tensor->meta.sizes.size())
      return std::nullopt;
    return isSize ? tensor->meta.sizes[dim] : tensor->meta.strides[dim];
  }

  InputPaths paths_;
  const std::vector<Arg>& inputs_;
  const Graph& graph_;
  llvm::StringMap<SymScalar> known_;
};

}  // namespace

void addGuards(Json guardsCode, const CallSignature& call, GraphBuilder& builder) {
  InputResolver resolver(call, builder.graph());
  const NameResolver resolve = std::ref(resolver);
  for (const std::string_view text : guardsCode.get_array()) {
    try {
      const SymBool condition = asBool(parseExpression(text, resolve));
      if (!condition.isTrue())
        builder.addCheck(condition, {.reason = "the file's guard " + shortened(text)}, /*afterCalls=*/0);
    } catch (const Error& error) {
      builder.addWarning(fmt::format("the file's guard {} is not checked: {}", shortened(text), error.what()));
    }
  }
}

}  // namespace metatrace::pt2
