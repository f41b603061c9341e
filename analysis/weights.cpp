#include "metatrace/analysis/weights.h"

#include "legacy_keys.h"
#include "meta_ties.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/ADT/Twine.h>

#include <algorithm>
#include <set>

namespace metatrace {
namespace {

using Prefixes = std::pair<llvm::StringRef, llvm::StringRef>;

struct ModelWeight {
  llvm::StringRef key;
  const MetaTensor* tensor;
};

/// Weights that are slices of one flat storage are not tied, so the place in it counts too.
using Elements = std::tuple<const Storage*, std::optional<int64_t>, std::optional<int64_t>>;

Elements elementsOf(const MetaTensor& tensor) {
  return {tensor.storage().get(), tensor.offset().constant(), tensor.numel().constant()};
}

/// Visits the key without its first 0 to 4 parts, with what was taken off.
template <class Visit>
void forEachTail(llvm::StringRef key, const Visit& visit) {
  constexpr int kMostPrefixParts = 4;
  size_t start = 0;
  for (int parts = 0; parts <= kMostPrefixParts; ++parts) {
    visit(key.take_front(start), key.drop_front(start));
    if ((start = key.find('.', start) + 1) == 0) return;
  }
}

/// Those of the model and of the checkpoint under which most keys agree, and then any that do as well.
std::vector<Prefixes> findPrefixes(std::span<const ModelWeight> weights, std::span<const SavedWeight> saved) {
  // A tail such as `weight` follows any number of prefixes, and tells nothing.
  constexpr size_t kMostPrefixes = 16;
  llvm::StringMap<std::vector<llvm::StringRef>> prefixesOfTail;
  for (const SavedWeight& item : saved)
    forEachTail(item.key,
                [&](llvm::StringRef prefix, llvm::StringRef tail) { prefixesOfTail[tail].push_back(prefix); });
  for (auto& entry : prefixesOfTail)
    if (entry.second.size() > kMostPrefixes)
      llvm::erase_if(entry.second, [](llvm::StringRef prefix) { return !prefix.empty(); });

  llvm::MapVector<Prefixes, size_t> votes;
  votes[{}] = 0;
  for (const ModelWeight& weight : weights)
    forEachTail(weight.key, [&](llvm::StringRef own, llvm::StringRef tail) {
      // Any two layers agree in their last parts, so one prefix stands for another only before a longer tail.
      for (const llvm::StringRef other : prefixesOfTail.lookup(tail))
        if (own.empty() || other.empty() || tail.contains('.')) ++votes[{own, other}];
    });
  auto rank = [](const auto& vote) { return std::pair(vote.second, -static_cast<int64_t>(vote.first.first.size())); };
  const auto best = *std::ranges::max_element(votes, {}, rank);
  if (2 * best.second <= weights.size() || best.first == Prefixes()) return {{}};
  std::vector<Prefixes> equals;
  for (const auto& vote : votes)
    if (rank(vote) == rank(best)) equals.push_back(vote.first);
  return equals;
}

std::string_view differingField(const MetaTensor& own, const MetaTensor& saved) {
  if (!saved) return "kind";
  auto agree = [](SymInt size, SymInt other) { return !size.isConstant() || size.constant() == other.constant(); };
  if (!std::ranges::equal(own.sizes(), saved.sizes(), agree)) return "sizes";
  return own.dtype() == saved.dtype() ? "" : "dtype";
}

}  // namespace

WeightsCheck checkWeights(const Inference& inference, std::span<const SavedWeight> saved,
                          std::optional<std::string> prefix) {
  std::vector<ModelWeight> weights;
  const std::map<ValueId, ValueId> standIns = analysis::standInsForUnread(inference);
  for (const Input& input : inference.graph->inputs) {
    const auto standIn = standIns.find(input.value);
    const MetaTensor* tensor = inference.values[standIn == standIns.end() ? input.value : standIn->second].tensor();
    const bool isWeight = input.kind == Input::Kind::Parameter || input.kind == Input::Kind::Buffer;
    if (!isWeight || !input.isPersistent || !tensor || input.target.empty()) continue;
    weights.push_back({input.target, tensor});
    for (const std::string& target : input.otherTargets) weights.push_back({target, tensor});
  }
  if (prefix && !prefix->empty() && !prefix->ends_with('.')) *prefix += '.';
  const std::vector<Prefixes> prefixes = prefix ? std::vector<Prefixes>{{"", *prefix}} : findPrefixes(weights, saved);
  const auto [ownPrefix, savedPrefix] = prefixes[0];
  WeightsCheck check{ownPrefix.str(), savedPrefix.str()};
  for (const Prefixes& other : llvm::drop_begin(prefixes))
    if (other.first == ownPrefix) check.otherPrefixes.push_back(other.second.str());

  llvm::StringMap<const SavedWeight*> items;
  for (const SavedWeight& item : saved)
    if (llvm::StringRef key = item.key; key.consume_front(savedPrefix)) items[key] = &item;
  check.ignored = saved.size() - items.size();

  llvm::StringSet<> ownKeys;
  for (const ModelWeight& weight : weights) ownKeys.insert(weight.key);
  // A head lies outside the prefix of the model's body, and is saved beside that body's keys.
  auto find = [&, prefix = ownPrefix](llvm::StringRef key) {
    return key.consume_front(prefix) || !ownKeys.contains((prefix + key).str()) ? items.lookup(key) : nullptr;
  };

  llvm::DenseSet<const SavedWeight*> used;
  std::set<Elements> loaded;
  std::set<std::string_view> ownKinds;
  std::vector<ModelWeight> absent;
  for (const ModelWeight& weight : weights) {
    ownKinds.insert(analysis::dispensableKind(weight.key, *weight.tensor));
    const SavedWeight* item = find(weight.key);
    if (const std::string former = item ? "" : analysis::formerKey(weight.key); !former.empty()) {
      item = find(former);
      if (item) check.renamed.push_back(weight.key.str());
    }
    if (!item) {
      absent.push_back(weight);
      continue;
    }
    used.insert(item);
    loaded.insert(elementsOf(*weight.tensor));
    if (const std::string_view field = differingField(*weight.tensor, item->tensor); field.empty())
      ++check.matched;
    else
      check.mismatched.push_back({weight.key.str(), std::string(field), toString(*weight.tensor),
                                  item->tensor ? toString(item->tensor) : "no tensor"});
  }
  for (const ModelWeight& weight : absent) {
    const bool isTied = loaded.contains(elementsOf(*weight.tensor));
    (isTied                             ? check.tied
     : analysis::hasDefault(weight.key) ? check.defaulted
                                        : check.missing)
        .push_back(weight.key.str());
  }
  for (const SavedWeight& item : saved) {
    if (used.contains(&item) || !item.key.starts_with(savedPrefix)) continue;
    if (!item.tensor) {
      ++check.ignored;
      continue;
    }
    // A model that saves tensors of that kind itself cannot do without them.
    const std::string_view kind = analysis::dispensableKind(item.key.substr(savedPrefix.size()), item.tensor);
    (kind.empty() || ownKinds.contains(kind) ? check.unexpected : check.unused).push_back(item.key);
  }
  return check;
}

}  // namespace metatrace
