#include "convert/outputs.h"

#include "data/elements.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"

namespace metatrace::checkpoint {
namespace {

bool matchesAny(const std::vector<std::string>& patterns, const std::string& key) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return matchesKey(pattern, key); });
}

void checkOptions(const Metadata& metadata, const ConversionOptions& options) {
  const bool isDcp = options.format == Format::Dcp;
  if (options.mesh.ranks() > 1 && !isDcp) throw InputError("only a distributed checkpoint has ranks");
  if (options.shardBytes && isDcp) throw InputError("a distributed checkpoint is sharded by ranks, not by size");
  if (options.shardBytes.value_or(1) < 1) throw InputError("a shard must have room for at least one byte");
  if (options.dtype && (!isFloating(*options.dtype) || !canConvert(DType::Float32, *options.dtype)))
    throw InputError(fmt::format("floating tensors cannot be cast to {}", *options.dtype));
  for (const auto* patterns : {&options.only, &options.exclude})
    for (const std::string& pattern : *patterns)
      if (std::ranges::none_of(metadata.entries(), [&](const Entry& entry) { return matchesKey(pattern, entry.key); }))
        throw InputError(fmt::format("no key matches '{}'", pattern));
}

bool strip(Entry& entry, const std::string& prefix) {
  if (!entry.key.starts_with(prefix)) return false;
  entry.key.erase(0, prefix.size());
  size_t left = prefix.size();
  while (left > textOf(entry.path[0]).size()) {
    left -= textOf(entry.path[0]).size() + 1;
    entry.path.erase(entry.path.begin());
  }
  entry.path[0] = textOf(entry.path[0]).substr(left);
  return true;
}

std::string whyNotHeld(const ConversionJob& job, const Output& output) {
  const Format format = job.options.format;
  const std::optional<TensorInfo>& tensor = output.entry.tensor;
  if (!tensor) return format == Format::Safetensors ? "it is no tensor" : "";
  const DType before = output.source->tensor.value_or(*tensor).dtype;
  const bool isCopiedAsItIs =
      format == Format::Torch && job.source.format() == Format::Torch && before == tensor->dtype;
  if (std::string why = job.source.whyNoData(*output.source); !why.empty() && !isCopiedAsItIs) return why;
  return format == Format::Safetensors ? whyNotInSafetensors(output.entry.key, tensor->dtype, tensor->sizes) : "";
}

bool holdsTensors(const ConversionJob& job, const Entry& entry) {
  bool isFound = false;
  write(job.source.contents().openValue(entry).value, [&](pickle::Value value) {
    isFound |= value.is(pickle::Kind::Persistent);
    return value;
  });
  return isFound;
}

std::string andMore(size_t count) { return count > 1 ? fmt::format(" and {} more", count - 1) : ""; }

}  // namespace

bool isChosen(const ConversionOptions& options, const std::string& key) {
  return (options.only.empty() || matchesAny(options.only, key)) && !matchesAny(options.exclude, key);
}

ByteProducer ConversionJob::elementsOf(const Output& output, const Box& box) {
  return [this, &output, box](const Sink& sink) {
    source.stream(*output.source, box, output.entry.tensor.value_or(TensorInfo()).dtype, sink);
  };
}

Sink ConversionJob::counting(const Sink& sink) {
  return [this, &sink](std::string_view bytes) {
    sink(bytes);
    tally.add(std::ssize(bytes));
  };
}

void chooseOutputs(ConversionJob& job) {
  const ConversionOptions& options = job.options;
  checkOptions(job.source.metadata(), options);
  std::vector<std::string> unfit;
  std::vector<std::string> packed;
  std::vector<std::string> holders;
  std::unordered_set<std::string> keys;
  bool isStripped = options.stripPrefix.empty();
  for (const Entry& entry : job.source.metadata().entries()) {
    if (!isChosen(options, entry.key)) continue;
    Output output{&entry, {entry.key, entry.path, entry.tensor}};
    if (!options.stripPrefix.empty()) isStripped |= strip(output.entry, wholeParts(options.stripPrefix));
    if (std::optional<TensorInfo>& tensor = output.entry.tensor; tensor && options.dtype && isFloating(tensor->dtype))
      canConvert(tensor->dtype, *options.dtype) ? void(tensor->dtype = *options.dtype) : packed.push_back(entry.key);
    if (const std::string why = whyNotHeld(job, output); !why.empty()) {
      unfit.push_back(fmt::format("{} ({})", entry.key, why));
      continue;
    }
    if (!keys.insert(output.entry.key).second)
      throw InputError("without the prefix, two items have the key " + output.entry.key);
    if (options.dtype && !entry.tensor && holdsTensors(job, entry)) holders.push_back(entry.key);
    ++(entry.tensor ? job.result.tensors : job.result.values);
    job.tally.expect(output.entry.bytes());
    job.outputs.push_back(std::move(output));
  }
  job.result.bytes = job.tally.total();

  if (!isStripped) throw InputError(fmt::format("no chosen key starts with '{}'", options.stripPrefix));
  if (!unfit.empty() && !options.dropsWhatCannotBeHeld)
    throw InputError(fmt::format("the {} format cannot hold {}{}; --tensors-only drops such items",
                                 name(options.format), unfit[0], andMore(unfit.size())));
  if (job.outputs.empty() && !job.source.metadata().entries().empty()) throw InputError("no item is left to write");
  if (!unfit.empty()) job.result.warnings.push_back(fmt::format("dropped {}{}", unfit[0], andMore(unfit.size())));
  if (!holders.empty())
    job.result.warnings.push_back(
        fmt::format("cast none of the tensors inside the object or tuple {}{}", holders[0], andMore(holders.size())));
  if (!packed.empty())
    job.result.warnings.push_back(
        fmt::format("kept the packed or exponent-only dtype of {}{}", packed[0], andMore(packed.size())));
}

}  // namespace metatrace::checkpoint
