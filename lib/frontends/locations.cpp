#include "locations.h"

#include "metatrace/frontends/exports.h"
#include "metatrace/graph/source_paths.h"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <cstring>

namespace metatrace {
namespace {

/// Nodes that export adds by itself carry this in place of a module.
std::string_view realModule(std::string_view path) {
  return path == "_empty_nn_module_stack_from_metadata_hook" ? "" : path;
}

}  // namespace

std::string_view innermostModule(std::string_view moduleStack) {
  const llvm::StringRef stack = moduleStack;
  const llvm::StringRef keyAndPath = stack.substr(stack.rfind(';') + 1).rsplit(',').first;
  const llvm::StringRef path = keyAndPath.rsplit(',').second;
  return realModule(path);
}

std::string_view innermostScope(std::string_view scopes) {
  auto lastQuote = [](llvm::StringRef text) {
    const auto* found = static_cast<const char*>(text.empty() ? nullptr : memrchr(text.data(), '\'', text.size()));
    return found ? static_cast<size_t>(found - text.data()) : llvm::StringRef::npos;
  };
  auto beforeLastQuote = [&](llvm::StringRef text) { return text.take_front(lastQuote(text)); };
  llvm::StringRef outer = beforeLastQuote(beforeLastQuote(scopes));
  return outer.consume_back("', ") ? realModule(outer.substr(lastQuote(outer) + 1)) : "";
}

std::string moduleInNodeName(std::string_view name) {
  if (!name.starts_with('/')) return "";
  std::string path(llvm::StringRef(name).rsplit('/').first.ltrim('/'));
  std::ranges::replace(path, '/', '.');
  return path;
}

std::string portableSource(std::string_view stackTrace) { return withoutLocalFolders(innermostSource(stackTrace)); }

}  // namespace metatrace
