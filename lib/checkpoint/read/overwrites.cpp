// PyTorch's writer overwrites data files in place, and replaces the metadata last. If it is interrupted, the old
// metadata fits the new data, and only the files' times show that some are from another save.

#include "metatrace/formats/file_times.h"
#include "metatrace/support/errors.h"
#include "read/contents.h"

#include <fmt/core.h>

namespace metatrace::checkpoint {

/// A copy that keeps the times of writing is made after them.
static int64_t timeOfSave(const FileTimes& record) { return std::min(record.made, record.written); }

/// A data file that has not been written since the save that made the metadata. Empty if there is none.
static std::string findUntouched(const Contents& contents, const FileTimes& record) {
  std::string untouched;
  for (const std::string& name : contents.metadata.files) {
    const FileTimes times = FileTimes::of(contents.folder + name);
    // A save makes its metadata last, so this is a copy, whose files may be written in any order.
    if (times.made > record.made) return "";
    if (times.written > 0 && times.written <= timeOfSave(record)) untouched = name;
  }
  return untouched;
}

std::string Contents::whyOverwritten(uint32_t index) const {
  if (format != Format::Dcp || openedFiles.size() != 1 || options.isOneSave) return "";
  const std::lock_guard lock(mutex_);
  const auto [known, isNew] = overwrites_.try_emplace(index);
  if (!isNew) return known->second;

  const FileTimes record = FileTimes::of(folder + openedFiles[0]);
  const FileTimes own = FileTimes::of(folder + metadata.files[index]);
  if (own.made == 0 || own.made >= timeOfSave(record) || own.written <= record.written) return "";
  if (!untouchedFile_) untouchedFile_ = findUntouched(*this, record);
  if (untouchedFile_->empty()) return "";
  return known->second = fmt::format("{} was overwritten after {} was made, and {} was not, as when a later save is "
                                     "interrupted; if it was only copied, pass --one-save, or one_save=True in Python",
                                     metadata.files[index], openedFiles[0], *untouchedFile_);
}

std::string Contents::whyMaybeMixed() const {
  for (uint32_t file = 0; file < metadata.files.size(); ++file)
    if (std::string why = whyOverwritten(file); !why.empty()) return why;
  return ranks.whyOutOfStep;
}

void Contents::checkNotOverwritten(const Chunk& chunk) const {
  if (const std::string why = whyOverwritten(chunk.place.file); !why.empty()) throw InputError(why);
}

}  // namespace metatrace::checkpoint
