#include "read/contents.h"
#include "read/dtensor.h"
#include "subject.h"
#include "tally.h"

namespace metatrace::checkpoint {
namespace {

class Verifier {
public:
  Verifier(const Contents& contents, std::span<const std::string> mayDiffer, const Progress& progress)
      : contents_(contents), mayDiffer_(mayDiffer), tally_(progress) {}

  Verification run() && {
    const Metadata& metadata = contents_.metadata;
    result_ = {contents_.damage, metadata.entries().size(), metadata.files.size()};
    result_.warnings = contents_.warnings;
    result_.whyUnknown = contents_.ranks.whyCountUnknown;
    result_.isSaveUnrecorded = !contents_.ranks.isSaveRecorded && !contents_.options.isOneSave;
    for (const std::string& problem : contents_.missingData()) result_.problems.push_back(problem);
    for (const Entry& entry : metadata.entries()) tally_.expect(entry.bytes());
    for (const Entry& entry : metadata.entries()) {
      // A shard that could not be read leaves gaps, which are no news.
      if (entry.tensor && contents_.damage.empty() && contents_.ranks.missing.empty() &&
          (!entry.chunks.empty() || contents_.whyNoData(entry).empty()))
        attempt([&, whole = Box::whole(entry.tensor->sizes)] {
          contents_.planner->forEachOverlap(entry, whole, [](size_t, const Box&) {});
        });
      for (size_t chunk = 0; chunk < entry.chunks.size(); ++chunk)
        if (entry.chunks[chunk].box.volume() > 0 && contents_.isPresent(entry.chunks[chunk].place))
          checkChunk(entry, chunk);
      // Ranks of one save may well differ, as in the state of their random numbers.
      attempt([&] {
        if (std::string sentence = contents_.disagreementOn(entry); !sentence.empty())
          (contents_.ranks.isSaveNamed || matchesAny(mayDiffer_, entry.key) ? result_.warnings : result_.problems)
              .push_back(std::move(sentence));
      });
    }
    attempt([&] { checkNoLoneRank(); });
    if (result_.isComplete()) result_.whyUnknown = contents_.whyMaybeMixed();
    // Storages can also stand inside other values, and under tensors whose elements we cannot read.
    for (size_t i = 0; i < contents_.archives.size() && result_.problems.empty(); ++i)
      attempt([&] { aboutFile(contents_.folder + metadata.files[i], [&] { contents_.archives[i].checkStorages(); }); });
    return std::move(result_);
  }

private:
  void attempt(const std::function<void()>& work) {
    try {
      work();
    } catch (const InputError& error) {
      result_.problems.emplace_back(error.what());
    }
  }

  void checkNoLoneRank() const {
    if (contents_.archives.size() == 1 && holdsPartOfDTensor(contents_.archives[0].root()) &&
        contents_.ranks.missing.empty())
      throw InputError(contents_.folder + contents_.openedFiles[0] +
                       ": it holds one rank's part of DTensors, so name the folder");
  }

  void checkChunk(const Entry& entry, size_t chunk) {
    attempt([&] {
      contents_.aboutChunk(entry, chunk, [&] {
        if (entry.tensor && contents_.whyNoData(entry).empty())
          return checkStorage(contents_.openChunk(entry, chunk).storage);
        if (contents_.heldOf(entry)) return;
        if (const SavedValue opened = contents_.openValue(entry, chunk); opened.archive)
          return opened.archive->checkStorages();
        result_.warnings.push_back(
            entry.key +
            " is no archive of torch.save, so it is not checked; a planner of the user's own may write such items");
      });
    });
    if (entry.tensor && entry.bytes() > 0) tally_.add(entry.chunks[chunk].box.volume() * itemSize(entry.tensor->dtype));
  }

  void checkStorage(const std::shared_ptr<CheckedBytes>& storage) {
    if (!contents_.archives.empty() && !seen_.insert(storage.get()).second) return;
    (storage->hasCrc() ? result_.bytesWithCrc : result_.bytesWithoutCrc) += static_cast<int64_t>(storage->size());
    storage->finishCheck();
  }

  const Contents& contents_;
  std::span<const std::string> mayDiffer_;
  ByteTally tally_;
  Verification result_;
  std::set<const CheckedBytes*> seen_;
};

}  // namespace

Verification verify(const std::string& path, const Progress& progress, const OpenOptions& options) {
  // Ranks that disagree are one problem among others, and must not stop the reading.
  const OpenOptions lenient{.rank = options.rank,
                            .sourceRanks = options.sourceRanks,
                            .fromLowestRank = {"*"},
                            .isOneSave = options.isOneSave};
  return Verifier(*openContents(path, lenient, /*toleratesDamage=*/true), options.fromLowestRank, progress).run();
}

}  // namespace metatrace::checkpoint
