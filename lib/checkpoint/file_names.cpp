#include "file_names.h"

#include "metatrace/symbolic/errors.h"

#include <fmt/core.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <filesystem>

namespace metatrace::checkpoint {

std::vector<std::string> namesIn(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder.empty() ? "." : folder, error), end; file != end;
       file.increment(error))
    if (std::string name = file->path().filename(); !name.starts_with("._")) names.push_back(std::move(name));
  if (error) throw InputError("it cannot be read: " + error.message());
  std::ranges::sort(names);
  return names;
}

void checkInside(std::string_view name) {
  const std::filesystem::path path = name;
  if (name.empty() || name.find('\0') != std::string_view::npos || path.is_absolute() ||
      std::count(path.begin(), path.end(), "..") > 0)
    throw InputError(fmt::format("it names the file '{}', which is not inside its folder", name));
}

static bool takeNumber(llvm::StringRef& text, int64_t& number) {
  uint32_t taken = 0;
  const bool isThere = !text.consumeInteger(10, taken);
  number = taken;
  return isThere;
}

std::string rankMetadataName(int64_t rank) { return fmt::format("__{}{}", rank, kMetadataName); }

std::optional<int64_t> parseRankMetadataName(std::string_view name) {
  llvm::StringRef text = name;
  int64_t rank = 0;
  return text.consume_front("__") && takeNumber(text, rank) && text == kMetadataName ? std::optional(rank)
                                                                                     : std::nullopt;
}

std::optional<DataFileName> DataFileName::parse(std::string_view name) {
  llvm::StringRef text = name;
  DataFileName parsed{};
  const bool isOne = text.consume_front("__") && takeNumber(text, parsed.rank) && text.consume_front("_") &&
                     takeNumber(text, parsed.number) && text == ".distcp";
  return isOne ? std::optional(parsed) : std::nullopt;
}

std::string DataFileName::text() const { return fmt::format("__{}_{}.distcp", rank, number); }

std::optional<ShardName> ShardName::parse(std::string_view name) {
  auto [before, after] = llvm::StringRef(name).rsplit("-of-");
  auto [stem, number] = before.rsplit('-');
  ShardName parsed{stem.str(), 0, 0, ""};
  if (!takeNumber(number, parsed.number) || !number.empty() || !takeNumber(after, parsed.count)) return std::nullopt;
  parsed.extension = after;
  return parsed;
}

std::string ShardName::text() const { return fmt::format("{}-{:05}-of-{:05}{}", stem, number, count, extension); }

}  // namespace metatrace::checkpoint
