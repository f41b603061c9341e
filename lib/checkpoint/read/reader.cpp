#include "plan/boxes.h"
#include "read/contents.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::checkpoint {
namespace {

constexpr std::string_view kFormatNames[] = {"dcp", "torch", "safetensors"};

}  // namespace

std::string_view name(Format format) { return kFormatNames[static_cast<size_t>(format)]; }

std::optional<Format> parseFormat(std::string_view name) {
  const auto* found = llvm::find(kFormatNames, name);
  return found == std::end(kFormatNames) ? std::nullopt : std::optional(static_cast<Format>(found - kFormatNames));
}

Checkpoint::Checkpoint(const std::string& path, const OpenOptions& options)
    : contents_(openContents(path, options, false)) {}

Format Checkpoint::format() const { return contents_->format; }
const Metadata& Checkpoint::metadata() const { return contents_->metadata; }
const LoadPlanner& Checkpoint::planner() const { return *contents_->planner; }
const std::vector<std::string>& Checkpoint::warnings() const { return contents_->warnings; }
const std::vector<std::string>& Checkpoint::laterSaves() const { return contents_->ranks.laterSaves; }
std::string Checkpoint::whyNoData(const Entry& entry) const { return contents_->whyNoData(entry); }

Bytes Checkpoint::readBytes(const Entry& entry, size_t chunk) const {
  Bytes bytes;
  contents_->streamArchive(entry, chunk, [&](std::string_view part) { bytes.archive += part; });
  return bytes;
}

Conversion Checkpoint::metaTensor(const Entry& entry, MetaConverter& converter) const {
  if (!entry.tensor) return {.refusal = "it is no tensor"};
  const TensorInfo& info = *entry.tensor;
  if (info.layout != Layout::Strided || !info.unknownDType.empty()) return {.refusal = whyNoData(entry)};
  RealTensor real{.identity = std::shared_ptr<const Entry>(contents_, &entry),
                  .storage = {.nbytes = entry.bytes()},
                  .dtype = info.dtype,
                  .sizes = info.sizes,
                  .strides = rowMajorStrides(info.sizes),
                  .requiresGrad = info.requiresGrad};
  if (const Held* held = contents_->heldOf(entry); held && held->saved) {
    const SavedTensor& saved = *held->saved;
    real.device = saved.device;
    real.traits.isParameter = saved.isParameter;
    if (const StoredTensor& stored = saved.stored; stored.storage) {
      real.storage = {.identity = stored.storage, .nbytes = static_cast<int64_t>(stored.storage->size())};
      real.strides = stored.strides;
      real.offset = stored.offset;
      real.isConj = stored.isConj;
      real.isNeg = stored.isNeg;
    }
  }
  return converter(real, {.name = entry.key});
}

void Checkpoint::stream(const Entry& entry, const Box& box, DType dtype, const Sink& sink) const {
  TensorReader reader(*contents_, entry, box);
  forEachSlab(box, TensorReader::kSlabBytes / itemSize(dtype),
              [&](const Box& slab) { sink(reader.read(slab, dtype)); });
}

}  // namespace metatrace::checkpoint
