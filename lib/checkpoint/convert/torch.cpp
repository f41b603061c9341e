#include "convert/containers.h"
#include "convert/storages.h"
#include "plan/boxes.h"
#include "subject.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::checkpoint {
namespace {

using pickle::Value;

/// Builds the values of one `torch.save` file. What comes from such a file is copied as it stands, so it keeps its
/// class, strides and sharing.
class TorchValues {
public:
  explicit TorchValues(ConversionJob& job) : job_(job), contents_(job.source.contents()) {
    for (const TorchArchive& archive : contents_.archives) writer_.adopt(archive);
  }

  Value flat(std::span<const Output> outputs) {
    std::vector<Value> items;
    for (const Output& output : outputs)
      items.insert(items.end(), {writer_.arena().string(output.entry.key), valueOf(output, {})});
    return writer_.arena().container(pickle::Kind::Dict, items);
  }

  Value nested() {
    return nestedOutputs(job_, writer_.arena(),
                         [&](const Output& output, Value original) { return valueOf(output, original); });
  }

  void write(Value root, const Sink& sink) {
    const bool isBigEndian =
        llvm::any_of(contents_.archives, [](const TorchArchive& archive) { return archive.isBigEndian(); });
    if (!casts_.empty() || job_.leavesOut || isBigEndian) repackStorages(writer_, root, casts_, job_.leavesOut);
    writer_.write(root, sink, job_.carriedNotes());
  }

private:
  Value valueOf(const Output& output, Value original) {
    const std::optional<TensorInfo>& tensor = output.entry.tensor;
    const Held* held = contents_.heldOf(*output.source);
    if (held && held->archive && isCopied(output, *held)) return held->value;
    if (tensor) {
      const Value plain =
          writer_.contiguousTensor(tensor->dtype, tensor->sizes, job_.elementsOf(output, Box::whole(tensor->sizes)),
                                   requiresGradInside(original));
      return withWrappersOf(original, plain, writer_.arena());
    }
    const SavedValue& value = items_.emplace_back(contents_.openValue(*output.source));
    if (!value.archive)
      throw NamedError(output.source->key + ": a planner stored it as bytes of its own, which torch.save cannot hold");
    writer_.adopt(*value.archive);
    return value.value;
  }

  /// Whether the source's own value serves. Notes its cast if so.
  bool isCopied(const Output& output, const Held& held) {
    if (!held.saved || !held.saved->stored.storage || !output.entry.tensor) return true;
    const SavedTensor& saved = *held.saved;
    // A shard's size counts a view's own elements, so it must not take its whole storage along.
    if (job_.options.shardBytes && static_cast<int64_t>(saved.stored.storage->size()) > output.source->bytes())
      return false;
    if (saved.stored.dtype == output.entry.tensor->dtype) return true;
    if (!held.archive->view(saved.core)) return false;
    casts_.try_emplace(saved.core.identity(), ViewCast{output.entry.tensor->dtype, output.source->key});
    return true;
  }

  ConversionJob& job_;
  const Contents& contents_;
  TorchWriter writer_;
  std::deque<SavedValue> items_;
  std::map<uintptr_t, ViewCast> casts_;
};

}  // namespace

void writeTorch(ConversionJob& job, std::span<const Output> outputs, bool isShard, const Sink& sink) {
  TorchValues values(job);
  const Value root = isShard ? values.flat(outputs) : values.nested();
  // A storage that is copied as it stands names no file when it fails.
  const Contents& contents = job.source.contents();
  aboutFile(contents.archives.size() == 1 ? contents.folder + contents.metadata.files[0] : contents.folder,
            [&] { values.write(root, sink); });
}

}  // namespace metatrace::checkpoint
