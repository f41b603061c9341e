#include "convert/quantization.h"

#include "convert/key_words.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::checkpoint {
namespace {

using llvm::StringRef;

// clang-format off
constexpr StringRef kScaleWords[] = {
    "scaling_factor", "zero", "zeros", "qzeros", "biases", "shift", "codebooks", "absmax", "amax", "scb", "quant_map",
    "quant_state", "extra_state"};
// clang-format on
/// Starts the names of the groups for the tails of keys.
constexpr const char* kTail = "\n";

size_t findScale(StringRef text) { return std::min(text.find_insensitive("scale"), findWord(text, kScaleWords)); }
bool namesScale(StringRef text) { return findScale(text) != StringRef::npos; }
bool namesQuantization(StringRef text) {
  return text.contains("quant") || text.contains("fp8") || text.contains("qparam") || text.contains("q_param");
}
bool isOfActivations(StringRef text) { return text.contains("input") || text.contains("output"); }

bool mayBeQuantized(const Entry& entry) {
  constexpr StringRef kOtherWords[] = {"mask", "bias", "idx", "ids", "index", "shape"};
  constexpr StringRef kRandomWords[] = {"rng", "rngs", "random_state", "random_states", "generator_state"};
  if (!entry.tensor || entry.tensor->sizes.empty() || entry.tensor->dtype == DType::Bool) return false;
  const DType dtype = entry.tensor->dtype;
  const StringRef name = lastPart(entry.key);
  if (namesScale(name) || hasWord(name, kOtherWords) || hasWord(entry.key, kRandomWords)) return false;
  const bool isPacked =
      name.contains("weight") || name.contains("packed") || (entry.tensor->sizes.size() > 1 && itemSize(dtype) < 8);
  return itemSize(dtype) == 1 || (isInteger(dtype) && isPacked);
}

/// The module above the one that a key is in.
StringRef parentOf(StringRef key) { return moduleOf(key).empty() ? "" : moduleOf(moduleOf(key).drop_back()); }

}  // namespace

Quantization::Quantization(const Metadata& metadata) {
  for (const Entry& entry : metadata.entries())
    if (mayBeQuantized(entry)) addWeight(entry);
  for (const Entry& entry : metadata.entries()) attach(entry, metadata);
  for (const auto& named : groups_) {
    const Group& group = named.second;
    for (const Entry* weight : group.weights) {
      if (!group.scales.empty()) scaleOf_.try_emplace(weight, group.scales[0]);
      if (!group.scales.empty() || !group.companions.empty()) involved_.insert(weight);
    }
  }
  for (auto& named : groups_) adoptCompanions(named.second);
  // The scale of a weight that has none of its own could be any.
  auto lacksScale = [&](const Entry& entry) {
    return mayBeQuantized(entry) && lastPart(entry.key).contains("weight") && !scaleOf(entry);
  };
  if (llvm::any_of(metadata.entries(), lacksScale))
    for (const Entry& entry : metadata.entries())
      if (namesScale(lastPart(entry.key))) involved_.insert(&entry);
}

/// A weight with no scale by name has it among its companions, as Marlin's `B` has in `s`.
void Quantization::adoptCompanions(Group& group) {
  constexpr StringRef kShortScales[] = {"s", "su", "sv", "suh", "svh", "alpha", "lut", "lookup_table", "codebook"};
  if (group.companions.empty() || llvm::any_of(group.weights, [&](const Entry* weight) { return scaleOf(*weight); }))
    return;
  const bool isWeight =
      llvm::any_of(group.weights, [](const Entry* weight) { return lastPart(weight->key).contains("weight"); });
  for (const Entry* companion : group.companions)
    if (companion->tensor && isFloating(companion->tensor->dtype) &&
        (isWeight || hasWord(lastPart(companion->key), kShortScales)) && !isOfActivations(lastPart(companion->key)) &&
        !lastPart(companion->key).contains_insensitive("lora"))
      group.scales.push_back(companion);
  if (!group.scales.empty())
    for (const Entry* weight : group.weights) scaleOf_.try_emplace(weight, group.scales[0]);
}

/// `mlp.up_blocks` is in the groups `mlp.`, `mlp.up` and `mlp.up_blocks`, and in one for each tail of its key.
void Quantization::addWeight(const Entry& entry) {
  const StringRef key = entry.key;
  const size_t start = moduleOf(key).size();
  groups_[moduleOf(key)].weights.push_back(&entry);
  if (int64_t& largest = largestMatrix_[moduleOf(key)]; entry.tensor && entry.tensor->sizes.size() > 1)
    largest = std::max(largest, Box::whole(entry.tensor->sizes).volume());
  if (lastPart(key).startswith("_")) groups_[parentOf(key)].weights.push_back(&entry);  // A subclass's inner tensor.
  for (size_t end = start + 1; end <= key.size(); ++end)
    if (end == key.size() || key[end] == '_') groups_[key.take_front(end)].weights.push_back(&entry);
  for (StringRef tail = key; !tail.empty(); tail = tail.split('.').second)
    groups_[kTail + tail.str()].weights.push_back(&entry);
}

bool Quantization::attachTo(const std::string& name, const Entry& entry, bool isNeeded) {
  const auto found = groups_.find(name);
  if (found == groups_.end()) return false;
  (isNeeded ? found->second.scales : found->second.companions).push_back(&entry);
  involved_.insert(&entry);
  return true;
}

void Quantization::attach(const Entry& entry, const Metadata& metadata) {
  const StringRef key = entry.key;
  const StringRef name = lastPart(key);
  const std::string module = moduleOf(key).str();
  const size_t word = findScale(key);
  if (word == StringRef::npos) {
    if (!entry.tensor || mayBeQuantized(entry) || name.contains("bias") || name == "weight" || groups_.empty()) return;
    // Under a name that says nothing: `weight_s` beside `weight`, or any smaller tensor in the module of a matrix.
    if (const std::string stem = module + name.rsplit('_').first.str();
        metadata.find(stem) && attachTo(stem, entry, true))
      return;
    if (!module.empty() && Box::whole(entry.tensor->sizes).volume() < largestMatrix_.lookup(module))
      attachTo(module, entry, false);
    return;
  }
  hasAnyScale_ = true;
  // Under the weight's own key, as `fc.weight.absmax`. bitsandbytes may then hold the packed bits in a float.
  for (size_t dot = key.find('.'); dot < key.size(); dot = key.find('.', dot + 1)) {
    const Entry* weight = metadata.find(key.take_front(dot).str());
    if (!weight || !weight->tensor || !namesScale(key.substr(dot))) continue;
    if (Group& group = groups_[weight->key]; group.weights.empty()) group.weights.push_back(weight);
    attachTo(weight->key, entry, true);
    return;
  }
  if (!mayBeQuantized(entry) || key.substr(word).split('.').first.endswith("scales"))
    if (word < module.size() && attachByTail(key.substr(word).split('.').second, entry)) return;  // `scales.fc`
  if (!namesScale(name)) return;
  // Beside the weight: `w1_scale` or `w1_weight_scale` for `w1`, `up_scales` for `up_blocks`, or `scales`.
  const StringRef stem = name.take_front(findScale(name)).rtrim('_');
  const bool isNeeded = !isOfActivations(name) && !name.contains("extra_state");
  for (StringRef start = stem; !start.empty(); start = start.contains('_') ? start.rsplit('_').first : "")
    if (attachTo(module + start.str(), entry, isNeeded)) return;
  if (attachTo(module, entry, isNeeded && (stem.empty() || stem == "w" || name.contains("weight")))) return;
  if (module.empty() && stem.empty() && !groups_.empty()) involved_.insert(&entry);  // One for the whole model.
  if (name == "scale" && metadata.find(module + "zero_point")) involved_.insert(&entry);
  // In a child of its module, as `fc.weight_quantizer.scale` or `fc.parametrizations.weight.0.scale`.
  const StringRef owner = StringRef(module).rtrim('.');
  if (const StringRef child = lastPart(owner); namesQuantization(child) || owner.contains("parametrizations."))
    if (attachTo(parentOf(key).str(), entry, !isOfActivations(child))) return;
  // In a dict of each weight's parameters, as `quant_params.fc.weight.scale`.
  for (auto parts = owner.split('.'); isNeeded && !parts.second.empty(); parts = parts.second.split('.'))
    if (namesQuantization(parts.first) && attachByTail(parts.second, entry)) return;
}

bool Quantization::attachByTail(StringRef tail, const Entry& entry) {
  return attachTo(kTail + tail.str(), entry, true) || attachTo(kTail + tail.str() + ".weight", entry, true);
}

const Entry* Quantization::scaleOf(const Entry& entry) const {
  const auto found = scaleOf_.find(&entry);
  return found == scaleOf_.end() ? nullptr : found->second;
}

bool Quantization::involves(const Entry& entry) const {
  // A float8 weight's scale could be anywhere, so it counts as plain only if the checkpoint has none at all.
  return involved_.contains(&entry) || (hasAnyScale_ && entry.tensor && itemSize(entry.tensor->dtype) == 1);
}

}  // namespace metatrace::checkpoint
