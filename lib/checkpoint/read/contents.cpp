#include "read/contents.h"

#include "data/elements.h"
#include "metatrace/formats/foreign_file.h"
#include "metatrace/formats/zip.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"
#include "subject.h"

namespace metatrace::checkpoint {

static std::string neverWritten(const Entry& entry, const Chunk& chunk) {
  return fmt::format("{}: the metadata lists {}, but no file that holds it", entry.key,
                     entry.tensor ? "the chunk " + toString(chunk.box) : "it");
}

/// For a data file that has failed. One that has not may well start with such text, as a bytes item.
static void refuseStandIn(ByteSource& file) {
  if (const std::string_view kind = describeStandIn(file.readUpTo(0, 512)); !kind.empty())
    throw InputError(fmt::format("it is {}", kind));
}

std::string Contents::whyNoData(const Entry& entry) const {
  if (entry.tensor && !entry.tensor->unknownDType.empty())
    return fmt::format("its dtype {} is not known", entry.tensor->unknownDType);
  if (const Held* known = heldOf(entry)) return known->saved ? std::string(known->saved->whyNoData) : "";
  if (!entry.tensor) return "";
  if (entry.tensor->layout != Layout::Strided) return fmt::format("its layout is {}", name(entry.tensor->layout));
  return name(entry.tensor->dtype).starts_with('q') ? "it is quantized" : "";
}

std::vector<std::string> Contents::missingData() const {
  std::vector<std::string> problems = ranks.missing;
  if (format != Format::Dcp) return problems;
  std::map<uint32_t, uint64_t> ends;
  for (const Entry& entry : metadata.entries())
    for (const Chunk& chunk : entry.chunks) {
      const Place& place = chunk.place;
      if (place.file != Place::kNoFile)
        ends[place.file] = std::max(ends[place.file], place.offset + place.length);
      else if (chunk.box.volume() > 0)
        problems.push_back(neverWritten(entry, chunk));
    }
  for (const auto& [index, end] : ends) {
    try {
      if (const uint64_t size = file(index)->size(); size < end) {
        refuseStandIn(*file(index));
        throw InputError(fmt::format("it is cut short: it has {} bytes of {}", size, end));
      }
    } catch (const InputError& error) {
      problems.push_back(fmt::format("{}{}: {}", folder, metadata.files[index], error.what()));
    }
  }
  return problems;
}

bool Contents::isPresent(const Place& place) const {
  try {
    return format != Format::Dcp ||
           (place.file != Place::kNoFile && file(place.file)->size() >= place.offset + place.length);
  } catch (const InputError&) {
    return false;
  }
}

Source Contents::file(uint32_t index) const {
  const std::lock_guard lock(mutex_);
  Source& source = files_[index];
  if (!source) source = pool.open(folder + metadata.files[index]);
  return source;
}

Source Contents::item(const Place& place) const {
  const Source window = windowOf(file(place.file), place.offset, place.length);
  return place.isZstd ? unzstd(window) : window;
}

void Contents::aboutChunk(const Entry& entry, size_t chunk, const std::function<void()>& work) const {
  const uint32_t index = entry.chunks[chunk].place.file;
  if (index == Place::kNoFile) throw NamedError(neverWritten(entry, entry.chunks[chunk]));
  aboutFile(folder + metadata.files[index], [&] {
    about(entry.key, [&] {
      try {
        work();
      } catch (const OutOfRange& error) {
        throw OutOfRange(fmt::format("{}: {}", entry.key, error.what()));
      } catch (const NamedError&) {
        throw;
      } catch (const InputError&) {
        refuseStandIn(*file(index));
        throw;
      }
    });
  });
}

/// In its safetensors mode, PyTorch gives every tensor of a file the offset at which one image of them all starts.
StoredTensor Contents::tensorInImage(const Entry& entry, const Chunk& chunk) const {
  const std::lock_guard lock(mutex_);
  auto& image = images_[chunk.place.file];
  if (const Source whole = file(chunk.place.file); image.empty()) {
    const SafetensorsFile header =
        readSafetensors(windowOf(whole, chunk.place.offset, whole->size() - chunk.place.offset));
    for (const SafetensorsFile::Tensor& tensor : header.tensors) image[tensor.name] = tensor;
  }
  const auto found = image.find(entry.key);
  if (found == image.end() || !isSame(found->second.offsets.value_or(chunk.box.offsets), chunk.box.offsets))
    throw InputError(fmt::format("the file's safetensors header lacks its chunk {}", toString(chunk.box)));
  return found->second.stored;
}

StoredTensor Contents::openChunk(const Entry& entry, size_t index) const {
  if (const std::string why = whyNoData(entry); !why.empty()) throw InputError("its elements cannot be read: " + why);
  checkAgreement(entry);
  const Chunk& chunk = entry.chunks[index];
  StoredTensor stored;
  if (const Held* known = heldOf(entry)) {
    stored = known->chunks[index];
  } else if (!chunk.place.isZstd && startsLikeSafetensors(file(chunk.place.file)->readUpTo(chunk.place.offset, 9))) {
    stored = tensorInImage(entry, chunk);
  } else {
    const TorchArchive archive(item(chunk.place));
    const std::optional<SavedTensor> saved = archive.tensor(archive.root());
    if (!saved) throw InputError(fmt::format("{} is stored where a tensor should be", describe(archive.root())));
    if (!saved->stored.storage) throw InputError(fmt::format("its elements cannot be read: {}", saved->whyNoData));
    stored = saved->stored;
  }
  if (!isSame(stored.sizes, chunk.box.sizes))
    throw InputError(fmt::format("its chunk {} is stored with the sizes {}", toString(chunk.box), stored.sizes));
  checkExpansion(stored);
  const std::lock_guard lock(mutex_);
  if (!options.checksCrc || checked_.contains(&chunk)) stored.storage->skipCheck();
  return stored;
}

void Contents::finishChunk(const Entry& entry, size_t chunk, const StoredTensor& stored) const {
  stored.storage->finishCheck();
  checkNotOverwritten(entry.chunks[chunk]);
  const std::lock_guard lock(mutex_);
  checked_.insert(&entry.chunks[chunk]);
}

void SavedValue::write(const Sink& sink) const {
  TorchWriter writer;
  writer.adopt(*archive);
  writer.write(value, sink);
}

SavedValue SavedValue::in(const Source& bytes) {
  if (const std::string start = bytes->readUpTo(0, 32);
      !ZipArchive::hasSignature(start) && !TorchArchive::isLegacy(start))
    return {};
  const auto archive = std::make_shared<TorchArchive>(bytes);
  return {archive, archive->root()};
}

SavedValue Contents::openValue(const Entry& entry, size_t chunk) const {
  const Held* known = heldOf(entry);
  if (chunk >= entry.chunks.size() || (known && !known->archive))
    throw ShapeError(entry.key + ": it is not stored as an archive of its own");
  checkAgreement(entry);
  if (known) return {{std::shared_ptr<void>(), known->archive}, known->value};
  SavedValue opened;
  aboutChunk(entry, chunk, [&] { opened = SavedValue::in(item(entry.chunks[chunk].place)); });
  return opened;
}

void Contents::streamArchive(const Entry& entry, size_t chunk, const Sink& sink) const {
  const SavedValue opened = openValue(entry, chunk);
  aboutChunk(entry, chunk, [&] {
    if (format == Format::Torch) return opened.write(sink);
    if (opened.archive && options.checksCrc) opened.archive->checkStorages();
    checkNotOverwritten(entry.chunks[chunk]);
    item(entry.chunks[chunk].place)->stream(sink);
  });
}

TensorReader::TensorReader(const Contents& contents, const Entry& entry, const Box& region)
    : contents_(contents), entry_(entry), region_(region) {
  contents.planner->forEachOverlap(entry, region, [](size_t, const Box&) {});  // A gap fails before any output.
}

std::string_view TensorReader::read(const Box& part, DType dtype) {
  const int64_t bytes = contiguousBytes(part.sizes, dtype);
  if (!buffer_.first || buffer_.sizes[0] < bytes) buffer_ = TensorData::allocate(DType::UInt8, {bytes});
  const TensorData target{buffer_.first, dtype, part.sizes, rowMajorStrides(part.sizes)};
  contents_.planner->forEachOverlap(entry_, part, [&](size_t chunk, const Box& shared) {
    contents_.aboutChunk(entry_, chunk, [&] {
      const Box& box = entry_.chunks[chunk].box;
      if (!open_.contains(chunk))
        open_[chunk] = {contents_.openChunk(entry_, chunk), intersection(box, region_).volume()};
      Open& open = open_[chunk];
      readRegion(open.stored, relativeTo(shared, box.offsets).offsets,
                 target.narrowed(relativeTo(shared, part.offsets)));
      if ((open.elementsLeft -= shared.volume()) > 0) return;
      contents_.finishChunk(entry_, chunk, open.stored);
      open_.erase(chunk);
    });
  });
  return {static_cast<const char*>(buffer_.first), static_cast<size_t>(bytes)};
}

}  // namespace metatrace::checkpoint
