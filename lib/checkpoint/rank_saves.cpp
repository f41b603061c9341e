#include "rank_saves.h"

#include "data/digest.h"
#include "dcp_metadata.h"
#include "metatrace/formats/mapped_file.h"
#include "metatrace/support/errors.h"

#include <fmt/core.h>

#include <fstream>

namespace metatrace::checkpoint {

StagedName stagedName(int64_t rank, const SaveStamp& stamp) {
  const std::string text = fmt::format("{} {} {}", stamp.number, stamp.ranks, stamp.id);
  return {rank, sha256Of([&](const Sink& sink) { sink(text); }).substr(0, 16)};
}

void markBegun(const std::string& folder, int64_t rank, const SaveStamp& stamp) {
  std::ofstream(folder + stagedName(rank, stamp).begun()) << stamp.number << ' ' << stamp.id;
}

std::optional<SaveStamp> stampIn(const std::string& path) { return parseMetadata(MappedFile(path).bytes()).stamp; }

void checkSameSave(const std::optional<SaveStamp>& stamp, const std::optional<SaveStamp>& other,
                   const std::string& otherName) {
  if (stamp != other)
    throw InputError("it is from another save than " + otherName +
                     ", so one of those saves never finished; name one rank's metadata to read its part");
}

RankSaves::RankSaves(std::string folder, const std::vector<std::string>& names) : folder_(std::move(folder)) {
  for (const std::string& name : names) {
    if (const std::optional<int64_t> rank = parseRankMetadataName(name)) published_.insert(*rank);
    const std::optional<StagedName> staged = StagedName::parse(name);
    if (staged && staged->metadata() == name) staged_[staged->save].insert(staged->rank);
    if (staged && StagedName::isBegun(name)) begun_[staged->save].insert(staged->rank);
  }
}

std::optional<SaveStamp> RankSaves::stampOf(const std::string& name) const {
  try {
    return stampIn(folder_ + name);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

const std::optional<SaveStamp>& RankSaves::current() const {
  if (!current_) current_.emplace(published_.empty() ? std::nullopt : stampOf(rankMetadataName(*published_.begin())));
  return *current_;
}

std::map<int64_t, std::string> RankSaves::metadataFiles() const {
  std::map<int64_t, std::string> files;
  for (const int64_t rank : published_) files[rank] = rankMetadataName(rank);
  if (staged_.empty()) return files;
  if (const std::optional<SaveStamp>& stamp = current())
    for (const int64_t rank : ranksThatStaged(*stamp)) files[rank] = stagedName(rank, *stamp).metadata();
  return files;
}

std::vector<std::string> RankSaves::unfinished() const {
  std::vector<std::string> names;
  for (const auto& [save, ranks] : staged_) {
    const std::optional<SaveStamp>& stamp = current();
    if (stamp && save == stagedName(0, *stamp).save) continue;
    for (const int64_t rank : ranks)
      if (!stamp || stamp->ranks == 0 || rank < stamp->ranks) names.push_back(StagedName{rank, save}.metadata());
  }
  return names;
}

std::vector<std::string> RankSaves::laterSaves() const {
  std::vector<std::string> saves;
  for (const auto& [save, ranks] : begun_) {
    const std::optional<SaveStamp>& stamp = current();
    if (!stamp || !stamp->isCountedByRun() || save == stagedName(0, *stamp).save) continue;
    std::ifstream mark(folder_ + StagedName{*ranks.begin(), save}.begun());
    SaveStamp marked;
    // A mark that cannot be read may be of any save.
    if (!(mark >> marked.number).ignore() || !std::getline(mark, marked.id) ||
        (marked.id == stamp->id && marked.number > stamp->number))
      saves.push_back(save);
  }
  return saves;
}

std::string RankSaves::signOfMiscount() const {
  if (published_.size() <= 1) return "";
  for (const std::string& name : unfinished())
    if (const std::optional<SaveStamp> stamp = stampOf(name); stamp && (stamp->id.empty() || stamp->ranks == 0))
      return name;
  for (const std::string& save : laterSaves())
    if (const std::set<int64_t>& ranks = begun_.at(save); !std::ranges::includes(ranks, published_))
      return StagedName{*ranks.begin(), save}.begun();
  return "";
}

std::vector<int64_t> RankSaves::ranksThatStaged(const SaveStamp& stamp) const {
  const auto found = staged_.find(stagedName(0, stamp).save);
  return found == staged_.end() ? std::vector<int64_t>() : std::vector(found->second.begin(), found->second.end());
}

bool RankSaves::isKnownToLackRanks() const {
  const std::optional<SaveStamp>& stamp = current();
  if (!stamp) return published_.empty();
  const std::map<int64_t, std::string> files = metadataFiles();
  return std::distance(files.begin(), files.lower_bound(stamp->ranks)) < stamp->ranks;
}

bool RankSaves::isComplete(const SaveStamp& stamp, bool mayBeElsewhere) const {
  const std::vector<int64_t> staged = ranksThatStaged(stamp);
  auto hasFinished = [&](int64_t rank) {
    return std::ranges::binary_search(staged, rank) || stampOf(rankMetadataName(rank)) == stamp;
  };
  for (const int64_t rank : published_)
    if ((stamp.ranks == 0 || rank < stamp.ranks) && !hasFinished(rank)) return false;
  // Ranks that have never saved here are waited for only if there is a whole checkpoint to lose.
  if (mayBeElsewhere ? published_.empty() : isKnownToLackRanks()) return true;
  for (int64_t rank = 0; rank < stamp.ranks; ++rank)
    if (!published_.contains(rank) && !hasFinished(rank)) return false;
  return true;
}

int64_t RankSaves::nextNumber(int64_t rank) const {
  auto lastOf = [&](int64_t owner) {
    auto numberIn = [&](const std::string& name) { return stampOf(name).value_or(SaveStamp()).number; };
    int64_t number = 0;
    for (const auto& [save, ranks] : staged_)
      if (ranks.contains(owner)) number = std::max(number, numberIn(StagedName{owner, save}.metadata()));
    // Read last, since a staged file may be published meanwhile.
    return std::min(std::max(number, numberIn(rankMetadataName(owner))), INT64_MAX - 1);
  };
  int64_t number = lastOf(rank) + 1;
  for (const int64_t peer : peersOf(rank)) number = std::max(number, lastOf(peer));
  return number;
}

std::vector<int64_t> RankSaves::peersOf(int64_t rank) const {
  std::set<int64_t> others = published_;
  others.erase(rank);
  if (others.empty()) return {};
  std::vector<int64_t> peers = {*others.begin()};
  if (const auto next = others.upper_bound(rank); next != others.end() && next != others.begin())
    peers.push_back(*next);
  return peers;
}

}  // namespace metatrace::checkpoint
