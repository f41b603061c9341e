#include "file_names.h"

#include "metatrace/support/errors.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/Regex.h>

#include <filesystem>
#include <random>

namespace metatrace::checkpoint {

std::vector<std::string> namesIn(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder.empty() ? "." : folder, error), end; file != end;
       file.increment(error))
    if (std::string name = file->path().filename(); !name.starts_with("._")) names.push_back(std::move(name));
  if (error) throw InputError("it cannot be read: " + error.message());
  llvm::sort(names);
  return names;
}

void checkInside(std::string_view name) {
  const std::filesystem::path path = name;
  if (name.empty() || name.find('\0') != std::string_view::npos || path.is_absolute() || llvm::is_contained(path, ".."))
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

std::optional<StagedName> StagedName::parse(std::string_view name) {
  llvm::StringRef text = name;
  if (!text.consume_back(".staged") && !text.consume_back(".replaces") && !text.consume_back(".begun"))
    return std::nullopt;
  const auto [published, save] = text.rsplit('.');
  const std::optional<int64_t> rank = parseRankMetadataName(published);
  if (!rank || !save.ltrim("0123456789abcdef").empty()) return std::nullopt;
  return StagedName{*rank, save.str()};
}

std::string StagedName::metadata() const { return fmt::format("{}.{}.staged", rankMetadataName(rank), save); }
std::string StagedName::replacedFiles() const { return fmt::format("{}.{}.replaces", rankMetadataName(rank), save); }
std::string StagedName::begun() const { return fmt::format("{}.{}.begun", rankMetadataName(rank), save); }

std::optional<int64_t> rankOfMetadata(std::string_view name) {
  const std::optional<StagedName> staged = StagedName::parse(name);
  return staged ? std::optional(staged->rank) : parseRankMetadataName(name);
}

static std::optional<int64_t> numberAfter(const char* label, const std::string& name) {
  llvm::SmallVector<llvm::StringRef> groups;
  int64_t number = 0;
  const llvm::Regex pattern(fmt::format("(^|[-_.0-9]){}[-_]?([0-9]+)", label), llvm::Regex::IgnoreCase);
  return pattern.match(name, &groups) && takeNumber(groups.back(), number) ? std::optional(number) : std::nullopt;
}

std::optional<int64_t> rankInName(const std::string& name) { return numberAfter("rank", name); }
std::optional<int64_t> rankCountInName(const std::string& name) { return numberAfter("(world_?size|of)", name); }

std::string randomTag() {
  std::random_device random;
  return fmt::format(".{:08x}{:08x}", random(), random());
}

std::string_view targetOfTemporary(std::string_view name) {
  return name.ends_with(".tmp") ? name.substr(0, name.find('.', name.find('.') + 1)) : "";
}

std::string dataFileName(int64_t rank, size_t number, std::string_view tag) {
  return fmt::format("__{}_{}{}.distcp", rank, number, tag);
}

std::optional<int64_t> rankOfDataFile(std::string_view name) {
  llvm::StringRef text = name;
  int64_t rank = 0;
  int64_t number = 0;
  const bool isOne = text.consume_front("__") && takeNumber(text, rank) && text.consume_front("_") &&
                     takeNumber(text, number) && text.consume_back(".distcp") &&
                     text.ltrim(".0123456789abcdef").empty();
  return isOne ? std::optional(rank) : std::nullopt;
}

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
