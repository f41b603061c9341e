#include "convert/casts.h"

#include "convert/containers.h"
#include "convert/key_words.h"
#include "convert/training_state.h"
#include "data/elements.h"
#include "subject.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::checkpoint {
namespace {

class CastChooser {
public:
  CastChooser(const ConversionJob& job, DType dtype, const Quantization& quantization)
      : contents_(job.source.contents()), options_(job.options), dtype_(dtype), training_(job.source),
        quantization_(quantization) {}

  /// Null if the tensor is cast. Otherwise the end of a warning, or empty if the caller asked for that.
  const char* whyKept(const Entry& entry, DType own) const {
    constexpr const char* kQuantized = "quantized weights stay with their scales";
    if (itemSize(own) == 1 && hasTensorAttributes(contents_, entry)) return kQuantized;
    if (matchesAny(options_.noCast, entry.key)) return "";
    if (!canConvert(own, dtype_)) return "packed, unsigned and exponent-only dtypes are not cast";
    const bool isNamed = matchesAny(options_.cast, entry.key);
    if (const Entry* scale = quantization_.scaleOf(entry); scale && isNamed)
      throw InputError(fmt::format("{} is quantized, and a cast would not apply {}", entry.key, scale->key));
    if (quantization_.involves(entry) && !isNamed) return kQuantized;
    if (training_.isCounter(entry, dtype_))
      return llvm::any_of(options_.cast, [&](const std::string& pattern) { return namesItself(pattern, entry.key); })
                 ? nullptr
                 : "a counter is cast only if --cast ends in its name";
    return training_.isOptimizers(entry) && !isNamed ? "optimizer state is cast only if --cast names it" : nullptr;
  }

private:
  /// `*.step` names a counter, and `optim` only the container.
  static bool namesItself(const std::string& pattern, const std::string& key) {
    return matchesKey(pattern, key) && pattern.ends_with(std::string_view(lastPart(key)));
  }

  const Contents& contents_;
  const ConversionOptions& options_;
  DType dtype_;
  TrainingState training_;
  const Quantization& quantization_;
};

}  // namespace

void chooseDTypes(ConversionJob& job, DType dtype, const Quantization& quantization) {
  const Contents& contents = job.source.contents();
  const CastChooser chooser(job, dtype, quantization);
  // In a `torch.save` file, one tensor object may stand under several keys, and has one dtype.
  auto objectOf = [&](const Output& output) -> uintptr_t {
    const Held* held = contents.heldOf(*output.source);
    return job.options.format == Format::Torch && held && held->saved ? held->saved->core.identity() : 0;
  };
  std::map<std::string, std::vector<std::string>> kept;
  std::set<uintptr_t> keptObjects;
  std::vector<std::pair<const Output*, TensorInfo*>> chosen;
  for (Output& output : job.outputs) {
    const Entry& entry = *output.source;
    std::optional<TensorInfo>& tensor = output.entry.tensor;
    if (!tensor && holdsStorage(contents.openValue(entry).value))
      kept["tensors inside an object or a tuple are not cast"].push_back(entry.key);
    if (!tensor || !isFloating(tensor->dtype) || tensor->dtype == dtype) continue;
    const char* why = chooser.whyKept(entry, tensor->dtype);
    if (!why) {
      chosen.emplace_back(&output, &*tensor);
      continue;
    }
    kept[why].push_back(entry.key);
    keptObjects.insert(objectOf(output));
  }
  keptObjects.erase(0);
  for (const auto& [output, tensor] : chosen) {
    if (keptObjects.contains(objectOf(*output)))
      kept["the same tensor keeps it under another key"].push_back(output->source->key);
    else
      tensor->dtype = dtype;
  }
  for (const auto& [why, keys] : kept)
    if (!why.empty()) job.result.warnings.push_back(fmt::format("kept the dtype of {}: {}", firstAndCount(keys), why));
}

void checkScalesStay(const ConversionJob& job, const Quantization& quantization) {
  std::set<const Entry*> written;
  for (const Output& output : job.outputs) written.insert(output.source);
  auto isWritten = [&](const Entry* entry) { return written.contains(entry); };
  for (const auto& named : quantization.groups()) {
    const auto& [weights, scales, companions] = named.second;
    const auto weight = llvm::find_if(weights, isWritten);
    const auto scale = llvm::find_if_not(scales, isWritten);
    if (weight != weights.end() && scale != scales.end())
      throw InputError(fmt::format("{} is quantized, and means nothing without {}, which would be left out",
                                   (*weight)->key, (*scale)->key));
  }
}

void refuseCast(std::string_view problem) {
  throw NamedError(fmt::format("{}; --no-cast keeps a tensor's dtype", problem));
}

}  // namespace metatrace::checkpoint
