#include "locations.h"

#include "metatrace/frontends/exports.h"
#include "metatrace/graph/source_paths.h"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <cstring>

namespace metatrace {

std::string_view innermostModule(std::string_view moduleStack) {
  for (llvm::StringRef stack = moduleStack; !stack.empty();) {
    const size_t start = stack.rfind(';') + 1;
    const llvm::StringRef path = stack.substr(start).rsplit(',').first.rsplit(',').second;
    if (isModelsModule(path)) return path;
    stack = stack.take_front(start).drop_back(start > 0 ? 1 : 0);
  }
  return "";
}

std::string_view innermostScope(std::string_view scopes) {
  auto lastQuote = [](llvm::StringRef text) {
    const auto* found = static_cast<const char*>(text.empty() ? nullptr : memrchr(text.data(), '\'', text.size()));
    return found ? static_cast<size_t>(found - text.data()) : llvm::StringRef::npos;
  };
  auto beforeLastQuote = [&](llvm::StringRef text) { return text.take_front(lastQuote(text)); };
  llvm::StringRef outer = beforeLastQuote(beforeLastQuote(scopes));
  const llvm::StringRef path = outer.consume_back("', ") ? outer.substr(lastQuote(outer) + 1) : "";
  return isModelsModule(path) ? path : "";
}

std::string moduleInNodeName(std::string_view name) {
  if (!name.starts_with('/')) return "";
  std::string path(llvm::StringRef(name).rsplit('/').first.ltrim('/'));
  std::ranges::replace(path, '/', '.');
  return path;
}

std::string portableSource(std::string_view stackTrace) { return withoutLocalFolders(innermostSource(stackTrace)); }

}  // namespace metatrace
