#include "save_stamps.h"

#include "dcp_metadata.h"
#include "file_names.h"
#include "metatrace/formats/mapped_file.h"
#include "metatrace/symbolic/errors.h"

#include <set>

namespace metatrace::checkpoint {

std::vector<std::string> peersOf(int64_t rank, const std::vector<std::string>& names) {
  std::set<int64_t> others;
  for (const std::string& name : names)
    if (const std::optional<int64_t> other = parseRankMetadataName(name); other && other != rank) others.insert(*other);
  if (others.empty()) return {};
  std::vector<std::string> peers = {rankMetadataName(*others.begin())};
  if (const auto next = others.upper_bound(rank); next != others.end() && next != others.begin())
    peers.push_back(rankMetadataName(*next));
  return peers;
}

std::optional<SaveStamp> stampIn(const std::string& path) { return parseMetadata(MappedFile(path).bytes()).stamp; }

int64_t nextSaveNumber(const std::string& folder, int64_t rank, const std::vector<std::string>& names) {
  auto numberIn = [&](const std::string& name) -> int64_t {
    try {
      return std::min(stampIn(folder + name).value_or(SaveStamp()).number, INT64_MAX - 1);
    } catch (const InputError&) {
      return 0;  // A missing or damaged file must not stop the save that replaces it.
    }
  };
  int64_t number = numberIn(rankMetadataName(rank)) + 1;
  for (const std::string& peer : peersOf(rank, names)) number = std::max(number, numberIn(peer));
  return number;
}

void checkSameSave(const std::optional<SaveStamp>& stamp, const std::optional<SaveStamp>& other,
                   const std::string& otherName) {
  if (stamp != other)
    throw InputError("it is from another save than " + otherName +
                     ", so one of those saves never finished; name one rank's metadata to read its part");
}

}  // namespace metatrace::checkpoint
