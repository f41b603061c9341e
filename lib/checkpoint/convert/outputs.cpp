#include "convert/outputs.h"

#include "convert/casts.h"
#include "convert/containers.h"
#include "convert/left_out.h"
#include "data/elements.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"
#include "subject.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::checkpoint {
namespace {

void checkOptions(const ConversionOptions& options) {
  const bool isDcp = options.format == Format::Dcp;
  if (options.mesh.ranks() > 1 && !isDcp) throw InputError("only a distributed checkpoint has ranks");
  if (options.shardBytes && isDcp) throw InputError("a distributed checkpoint is sharded by ranks, not by size");
  if (options.shardBytes.value_or(1) < 1) throw InputError("a shard must have room for at least one byte");
  if (options.dtype && (!isFloating(*options.dtype) || !canConvert(DType::Float32, *options.dtype)))
    throw InputError(fmt::format("floating tensors cannot be cast to {}", *options.dtype));
  if (!options.dtype && (!options.cast.empty() || !options.noCast.empty()))
    throw InputError("tensors are named for a cast, but no dtype is");
}

void checkPatterns(const Contents& contents, const ConversionOptions& options) {
  for (const auto* patterns :
       {&options.only, &options.exclude, &options.cast, &options.noCast, &contents.options.fromLowestRank})
    for (const std::string& pattern : *patterns) {
      auto matches = [&](const auto& keyed) { return matchesKey(pattern, keyed.key); };
      if (llvm::none_of(contents.metadata.entries(), matches) &&
          (!contents.nesting || llvm::none_of(featuresOf(*contents.nesting), matches)))
        throw InputError(fmt::format("no key matches '{}'", pattern));
    }
}

void checkRanks(const Contents& contents) {
  if (!contents.ranks.missing.empty()) throw InputError(contents.ranks.missing[0]);
  if (!contents.ranks.whyCountUnknown.empty())
    throw InputError("tensors may come out short or be missing: " + contents.ranks.whyCountUnknown);
  if (const std::string why = contents.whyMaybeMixed(); !why.empty()) throw InputError(why);
}

/// An item that is not written, such as the step, may be all that shows ranks to be from different saves.
void checkAgreement(const Contents& contents, const ConversionOptions& options) {
  for (const Entry& entry : contents.metadata.entries())
    if (contents.ranks.isSaveNamed ? isChosen(options, entry.key) : !matchesAny(options.exclude, entry.key))
      contents.checkAgreement(entry);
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
  const Held* held = job.source.contents().heldOf(*output.source);
  const bool isCopiedAsItIs = format == Format::Torch && held && held->archive && before == tensor->dtype;
  if (std::string why = job.source.whyNoData(*output.source); !why.empty() && !isCopiedAsItIs) return why;
  return format == Format::Safetensors ? whyNotInSafetensors(output.entry.key, tensor->dtype, tensor->sizes) : "";
}

/// What the format cannot hold beside the items themselves. Fills in `job.nesting` if it can hold that.
std::vector<std::string> lostAroundItems(ConversionJob& job) {
  const Contents& contents = job.source.contents();
  const Format format = job.options.format;
  std::vector<std::string> lost;
  if (format == Format::Dcp)
    for (const std::string& field : contents.metadata.plannerFields) lost.push_back(field + " (a planner's own data)");
  if (format == Format::Torch && !job.options.shardBytes) return lost;
  for (const Output& output : job.outputs)
    if (format != Format::Torch && hasTensorAttributes(contents, *output.source))
      lost.push_back(fmt::format("the attributes of {} (they hold tensors)", output.source->key));
  if (!contents.nesting) return lost;

  pickle::Arena arena;
  const pickle::Value root = nestingWithoutItems(job, arena);
  if (holdsStorage(root))
    lost.emplace_back("a dict's keys or attributes (they hold tensors)");
  else if (format == Format::Dcp)
    job.nesting = pickle::write(root);
  if (format != Format::Dcp)
    for (const Feature& feature : featuresOf({root, Flattener<PickleTree>(root).nest}))
      if (feature.isLostWhenFlat())
        lost.push_back(feature.kind == Feature::EmptyDict
                           ? feature.key + " (it is an empty dict)"
                           : fmt::format("{} in {} (it is no string)", feature.text, feature.key));
  return lost;
}

/// Refuses them, unless the caller allows the loss.
void giveUp(ConversionJob& job, const std::vector<std::string>& things, std::string_view remedy,
            std::string_view deed) {
  if (things.empty()) return;
  if (!job.options.dropsWhatCannotBeHeld)
    throw InputError(fmt::format("the {} format{} cannot hold {}; --tensors-only {}", name(job.options.format),
                                 job.options.shardBytes ? " in shards" : "", firstAndCount(things), remedy));
  job.result.warnings.push_back(fmt::format("{} {}", deed, firstAndCount(things)));
}

}  // namespace

std::string firstAndCount(const std::vector<std::string>& texts) {
  return texts.size() > 1 ? fmt::format("{} and {} more", texts[0], texts.size() - 1) : texts[0];
}

bool isChosen(const ConversionOptions& options, const std::string& key) {
  return (options.only.empty() || matchesAny(options.only, key)) && !matchesAny(options.exclude, key);
}

ByteProducer ConversionJob::elementsOf(const Output& output, const Box& box) {
  return [this, &output, box](const Sink& sink) {
    try {
      source.stream(*output.source, box, output.entry.tensor.value_or(TensorInfo()).dtype, sink);
    } catch (const OutOfRange& error) {
      refuseCast(error.what());
    }
  };
}

Notes ConversionJob::carriedNotes() const {
  Notes notes = source.metadata().notes;
  std::erase_if(notes, [](const auto& note) { return note.first == "format" && note.second == "pt"; });
  return notes;
}

Sink ConversionJob::counting(const Sink& sink) {
  return [this, &sink](std::string_view bytes) {
    sink(bytes);
    tally.add(std::ssize(bytes));
  };
}

void chooseOutputs(ConversionJob& job) {
  const ConversionOptions& options = job.options;
  const Contents& contents = job.source.contents();
  checkOptions(options);
  checkRanks(contents);
  checkPatterns(contents, options);
  checkAgreement(contents, options);
  if (!contents.ranks.isSaveRecorded)
    job.result.warnings.emplace_back(
        "the ranks' files do not record which save they are from, so they are taken to be from one");
  bool isStripped = options.stripPrefix.empty();
  for (const Entry& entry : contents.metadata.entries()) {
    if (!isChosen(options, entry.key)) continue;
    Output& output = job.outputs.emplace_back(Output{&entry, {entry.key, entry.path, entry.tensor}});
    if (!options.stripPrefix.empty()) isStripped |= strip(output.entry, wholeParts(options.stripPrefix));
  }
  if (!isStripped) throw InputError(fmt::format("no chosen key starts with '{}'", options.stripPrefix));
  std::optional<Quantization> quantization;  // Only a cast or an omission needs it.
  if (options.dtype) chooseDTypes(job, *options.dtype, quantization.emplace(contents.metadata));

  std::vector<std::string> unfit;
  llvm::erase_if(job.outputs, [&](const Output& output) {
    const std::string why = whyNotHeld(job, output);
    if (!why.empty()) unfit.push_back(fmt::format("{} ({})", output.source->key, why));
    return !why.empty();
  });
  giveUp(job, unfit, "drops such items", "dropped");
  if (job.outputs.empty() && !contents.metadata.entries().empty()) throw InputError("no item is left to write");
  job.leavesOut = job.outputs.size() < contents.metadata.entries().size();
  if (job.leavesOut) {
    checkScalesStay(job, quantization ? *quantization : quantization.emplace(contents.metadata));
    checkLeftOutTensors(job);
  }

  std::unordered_set<std::string> keys;
  for (const Output& output : job.outputs) {
    if (!keys.insert(output.entry.key).second)
      throw InputError("without the prefix, two items have the key " + output.entry.key);
    ++(output.entry.tensor ? job.result.tensors : job.result.values);
    job.tally.expect(output.entry.bytes());
  }
  job.result.bytes = job.tally.total();
  giveUp(job, lostAroundItems(job), "writes the items all the same", "did not keep");
}

}  // namespace metatrace::checkpoint
