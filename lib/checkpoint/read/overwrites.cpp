// PyTorch's writer overwrites data files in place, and replaces the metadata last. If it is interrupted, the old
// metadata fits the new data, and only the files' times show that some are from another save.

#include "metatrace/formats/file_times.h"
#include "metatrace/symbolic/errors.h"
#include "read/contents.h"

#include <fmt/core.h>

namespace metatrace::checkpoint {

std::string Contents::whyOverwritten(uint32_t index) const {
  if (format != Format::Dcp || openedFiles.size() != 1) return "";
  const std::lock_guard lock(mutex_);
  const auto [known, isNew] = overwrites_.try_emplace(index);
  if (!isNew) return known->second;

  const FileTimes record = FileTimes::of(folder + openedFiles[0]);
  const FileTimes own = FileTimes::of(folder + metadata.files[index]);
  // A copy that keeps the times of writing is made after them.
  const int64_t saved = std::min(record.made, record.written);
  if (own.made == 0 || own.made >= saved || own.written <= record.written) return "";
  for (const std::string& other : metadata.files)
    if (const int64_t written = FileTimes::of(folder + other).written; written > 0 && written <= saved)
      return known->second = fmt::format(
                 "{0} was overwritten after {1} was made, and {2} was not, as when a later save is interrupted; "
                 "if the files were only being copied, `touch {1}`",
                 metadata.files[index], openedFiles[0], other);
  return "";
}

void Contents::checkNotOverwritten(const Chunk& chunk) const {
  if (const std::string why = whyOverwritten(chunk.place.file); !why.empty()) throw InputError(why);
}

}  // namespace metatrace::checkpoint
