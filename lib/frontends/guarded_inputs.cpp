#include "metatrace/frontends/exports.h"

#include <llvm/ADT/StringExtras.h>

namespace metatrace {
namespace {

using llvm::StringRef;

/// Joins the steps of a path, whether each was written as a key, an index or an attribute.
constexpr char kStep = '\n';

/// Takes the leading keys, indices and attributes, up to a method call.
std::string takePath(StringRef& text) {
  std::string path;
  while (!text.empty()) {
    StringRef step;
    if (text.take_front(2) == "['" || text.take_front(2) == "[\"") {
      std::tie(step, text) = text.drop_front(2).split(text[1] == '"' ? "\"]" : "']");
    } else if (text.consume_front("[")) {
      std::tie(step, text) = text.split(']');
    } else {
      step = text.drop_front().take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
      if (text.substr(step.size() + 1, 1) == "(") break;
      text = text.drop_front(step.size() + 1);
    }
    path += (path.empty() ? "" : std::string(1, kStep)) + step.str();
  }
  return path;
}

}  // namespace

void GuardedInputs::add(const std::vector<std::string>& steps, size_t position) {
  positions_[llvm::join(steps, std::string(1, kStep))] = position;
}

std::optional<std::pair<size_t, std::string_view>> GuardedInputs::find(std::string_view name) const {
  StringRef text = name;
  if (!text.consume_front("L")) return std::nullopt;
  const std::string path = takePath(text);
  // `*args` and `**kwargs` show in a guard, but a signature names their items `args_0` and by their keywords.
  const auto [first, rest] = StringRef(path).split(kStep);
  for (const std::string& spelling : {path, first.str() + "_" + rest.str(), rest.str()})
    if (const auto found = positions_.find(spelling); found != positions_.end())
      return std::pair(found->second, std::string_view(text));
  return std::nullopt;
}

}  // namespace metatrace
