#include "data/digest.h"
#include "read/contents.h"
#include "tally.h"

namespace metatrace::checkpoint {

static std::string digestOf(const Checkpoint& checkpoint, const Entry& entry, const TensorInfo& info,
                            ByteTally& tally) {
  return sha256Of([&](const Sink& sink) {
    checkpoint.stream(entry, Box::whole(info.sizes), info.dtype, [&](std::string_view bytes) {
      sink(bytes);
      tally.add(std::ssize(bytes));
    });
  });
}

/// A listing of the metadata alone is still of use, so a value that cannot be read is only marked.
static std::string shownValue(const Contents& contents, const Entry& entry) {
  constexpr uint64_t kLargestShown = uint64_t{1} << 20;
  const uint64_t length = entry.chunks[0].place.length;
  try {
    if (!contents.disagreementOn(entry).empty()) return "(differs by rank)";
    const SavedValue opened = length > kLargestShown ? SavedValue() : contents.openValue(entry);
    return opened.archive ? describe(opened.value) : fmt::format("({} bytes)", length);
  } catch (const InputError&) {
    return "(unreadable)";
  }
}

/// Digests were asked for, and a listing that has none would pass for an answer.
static void checkAnyDTypeKnown(const Metadata& metadata) {
  std::string problem;
  for (const Entry& entry : metadata.entries()) {
    if (!entry.tensor) continue;
    if (entry.tensor->unknownDType.empty()) return;
    problem =
        fmt::format("{}: its dtype {} is not known, and no other tensor's is", entry.key, entry.tensor->unknownDType);
  }
  if (!problem.empty()) throw InputError(problem);
}

Listing list(const Checkpoint& checkpoint, const ListOptions& options, const Progress& progress) {
  const Contents& contents = checkpoint.contents();
  Listing listing{contents.format, contents.metadata.files.size(), {}, contents.missingData()};
  if (options.digests && !listing.warnings.empty()) throw InputError(listing.warnings[0]);
  if (const size_t count = listing.warnings.size(); count > 3) {
    listing.warnings.resize(2);
    listing.warnings.push_back(fmt::format("{} more files or items are missing or short", count - 2));
  }
  if (options.digests) checkAnyDTypeKnown(contents.metadata);
  ByteTally tally(progress);
  for (const Entry& entry : contents.metadata.entries()) tally.expect(entry.bytes());

  MetaConverter converter;
  // Holding the storages keeps their addresses apart.
  std::map<std::shared_ptr<Storage>, int64_t> numbers;
  int64_t storages = 0;
  for (const Entry& entry : contents.metadata.entries()) {
    ListedItem& item = listing.items.emplace_back(ListedItem{&entry});
    if (!entry.tensor) {
      if (options.showsValues) item.note = shownValue(contents, entry);
      continue;
    }
    const Conversion twin = checkpoint.metaTensor(entry, converter);
    item.storage = twin ? numbers.try_emplace(twin.fake->storage(), storages).first->second : storages;
    storages = std::max(storages, item.storage + 1);
    item.note = checkpoint.whyNoData(entry);
    if (options.digests && item.note.empty()) item.sha256 = digestOf(checkpoint, entry, *entry.tensor, tally);
  }
  return listing;
}

std::vector<SavedWeight> savedWeights(const Checkpoint& checkpoint) {
  std::vector<SavedWeight> weights;
  const ShapeEnv env;
  MetaConverter converter;
  for (const Entry& entry : checkpoint.metadata().entries()) {
    MetaTensor& tensor = weights.emplace_back(SavedWeight{entry.key}).tensor;
    if (!entry.tensor) continue;
    if (const Conversion twin = checkpoint.metaTensor(entry, converter)) {
      tensor = *twin.fake;
      continue;
    }
    // Sparse and quantized tensors have no twins, but dtypes and sizes all the same.
    Dims sizes;
    for (const int64_t size : entry.tensor->sizes) sizes.push_back(size);
    tensor = MetaTensor::contiguous(env, sizes, entry.tensor->dtype);
  }
  return weights;
}

}  // namespace metatrace::checkpoint
