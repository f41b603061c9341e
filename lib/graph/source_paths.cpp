#include "metatrace/graph/source_paths.h"

#include <llvm/ADT/StringExtras.h>
#include <unistd.h>

#include <algorithm>
#include <unordered_map>

namespace metatrace {
namespace {

using llvm::StringRef;

/// Here and below, folders are parted by `/`.
bool startsWithRoot(StringRef path) {
  if (path.size() > 2 && llvm::isAlpha(path[0]) && path.substr(1, 2) == ":/") return true;
  return (path.consume_front("/") || path.consume_front("~/") || path.consume_front("../")) && path.front() != ' ';
}

/// The length of the home folder that the path starts with, or 0.
size_t homeLength(StringRef path) {
  StringRef rest = path.drop_front(path.substr(1, 2) == ":/" ? 2 : 0);
  if (rest.consume_front("/home/") || rest.consume_front("/Users/"))
    return path.size() - rest.size() + rest.split('/').first.size();
  for (const StringRef home : {StringRef(std::getenv("HOME")).rtrim('/'), StringRef("/root")})
    if (rest = path; !home.empty() && rest.consume_front(home) && rest.take_front() == "/") return home.size();
  return 0;
}

/// What follows the folder that libraries are installed in. Empty if there is none.
StringRef insideLibraryFolder(StringRef file) {
  for (StringRef folder = file; folder.contains('/');) {
    folder = folder.rsplit('/').first;
    const auto [parent, name] = folder.rsplit('/');
    const StringRef parentName = parent.rsplit('/').second;
    const bool isStandard = (name.take_front(8) == "python3." && (parentName == "lib" || parentName == "lib64")) ||
                            (name == "Lib" && file[1] == ':');
    if (isStandard || name == "site-packages" || name == "dist-packages") return file.substr(folder.size() + 1);
  }
  return {};
}

/// A folder without an `__init__.py` may lie inside a package. A home folder is none, whatever it holds.
StringRef insidePackageRoot(StringRef file) {
  StringRef name = file.rsplit('/').second;
  bool isFound = false;
  for (StringRef folder = file.rsplit('/').first; file.front() == '/' && folder.size() > homeLength(file);) {
    const bool isPackage = ::access((folder + "/__init__.py").str().c_str(), F_OK) == 0;
    if (isFound && !isPackage) break;
    folder = folder.rsplit('/').first;
    if ((isFound = isPackage)) name = file.substr(folder.size() + 1);
  }
  return name;
}

/// The length of the source file's path that the text starts with, or 0. It may hold spaces. Only at the start of a
/// source does a line number show the end of a name without `.py`.
size_t sourceFileLength(StringRef text, bool isAtStart) {
  constexpr size_t kLongestPath = 4096;
  for (size_t end = 3; end <= std::min(text.size(), kLongestPath); ++end) {
    StringRef rest = text.substr(end);
    if (text.substr(end - 3, 3) == ".py" && (rest.empty() || StringRef(":\"',) \n").contains(rest[0]))) return end;
    if (!isAtStart || !rest.consume_front(":")) continue;
    const StringRef afterLine = rest.drop_while(llvm::isDigit);
    if (afterLine.size() < rest.size() && (afterLine.empty() || afterLine[0] == ':')) return end;
  }
  return 0;
}

std::string shortenPaths(StringRef original) {
  std::string slashed = original.str(), result;
  std::ranges::replace(slashed, '\\', '/');
  for (size_t at = 0; at < original.size();) {
    const StringRef rest = StringRef(slashed).substr(at);
    const bool startsWord = at == 0 || StringRef(" \"'(<=\n").contains(slashed[at - 1]);
    const bool isRooted = startsWord && rest.size() > 3 && startsWithRoot(rest);
    const StringRef file = rest.take_front(isRooted || at == 0 ? sourceFileLength(rest, at == 0) : 0);
    const StringRef inLibrary = isRooted || !file.contains(' ') ? insideLibraryFolder(file) : "";
    if (!inLibrary.empty() || (isRooted && !file.empty())) {
      result += inLibrary.empty() ? insidePackageRoot(file) : inLibrary;
      at += file.size();
    } else if (const size_t home = isRooted ? homeLength(rest) : 0) {
      result += '~';
      at += home;
    } else {
      result += original[at++];
    }
  }
  return result;
}

struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;  // NOLINT(readability-identifier-naming)
};

}  // namespace

std::string withoutLocalFolders(std::string_view text) {
  if (text.find('/') == text.npos && text.find('\\') == text.npos) return std::string(text);
  // A graph has few sources, and many nodes for each.
  constexpr size_t kMostRemembered = 4096;
  thread_local std::unordered_map<std::string, std::string, TextHash, std::equal_to<>> remembered;
  if (const auto found = remembered.find(text); found != remembered.end()) return found->second;
  if (remembered.size() == kMostRemembered) remembered.clear();
  return remembered.emplace(text, shortenPaths(text)).first->second;
}

}  // namespace metatrace
