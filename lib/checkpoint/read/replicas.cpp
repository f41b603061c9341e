// Whether ranks that saved the same item agree on it.

#include "data/digest.h"
#include "data/elements.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"
#include "read/contents.h"
#include "subject.h"

namespace metatrace::checkpoint {

/// Strides and the device make no difference.
static std::string digestOfElements(const StoredTensor& stored) {
  checkExpansion(stored);
  return sha256Of([&](const Sink& sink) {
    sink(fmt::format("{}{}", stored.dtype, stored.sizes));
    std::string slab;
    forEachSlab(Box::whole(stored.sizes), TensorReader::kSlabBytes / itemSize(stored.dtype), [&](const Box& part) {
      slab.resize(part.volume() * itemSize(stored.dtype));
      readRegion(stored, part.offsets, {slab.data(), stored.dtype, part.sizes, rowMajorStrides(part.sizes)});
      sink(slab);
    });
    stored.storage->finishCheck();
  });
}

std::string Contents::digestOf(const Replica& replica) const {
  if (replica.stored.storage) return digestOfElements(replica.stored);
  const SavedValue opened = replica.archive ? SavedValue{{std::shared_ptr<void>(), replica.archive}, replica.value}
                                            : SavedValue::in(item(replica.place));
  if (!opened.archive) return sha256Of([&](const Sink& sink) { item(replica.place)->stream(sink); });
  if (const std::optional<SavedTensor> saved = opened.archive->tensor(opened.value); saved && saved->stored.storage)
    return digestOfElements(saved->stored);
  return sha256Of([&](const Sink& sink) { opened.write(sink); });
}

std::string Contents::disagreementOn(const Entry& entry) const {
  const auto found = ranks.replicas.find(metadata.indexOf(entry));
  if (found == ranks.replicas.end() || ranks.unjoined.contains(found->first)) return "";
  auto digest = [&](const Replica& replica) {
    return aboutFile(folder + metadata.files[replica.place.file],
                     [&] { return about(entry.key, [&] { return digestOf(replica); }); });
  };
  for (const std::vector<Replica>& copies : found->second) {
    const std::string first = digest(copies[0]);
    for (const Replica& copy : std::span(copies).subspan(1))
      if (digest(copy) != first)
        return fmt::format("{}: ranks {} and {} saved it with different contents{}", entry.key, copies[0].rank,
                           copy.rank,
                           ranks.isSaveNamed ? "" : ", so they are from different saves, or each has its own");
  }
  return "";
}

void Contents::checkAgreement(const Entry& entry) const {
  if (ranks.unjoined.contains(metadata.indexOf(entry)))
    throw NamedError(entry.key +
                     ": it has DTensors inside a tuple or an object, and only those in dicts and lists are joined");
  if (!ranks.replicas.contains(metadata.indexOf(entry)) || matchesAny(options.fromLowestRank, entry.key)) return;
  const std::lock_guard lock(mutex_);
  if (agreed_.contains(&entry)) return;
  if (const std::string sentence = disagreementOn(entry); !sentence.empty())
    throw NamedError(sentence + "; --lowest-rank takes the first for the keys that it names");
  agreed_.insert(&entry);
}

}  // namespace metatrace::checkpoint
