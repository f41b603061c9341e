#include "inspect/nesting_diff.h"

#include "read/contents.h"

namespace metatrace::checkpoint {

/// PyTorch's distributed checkpoints are loaded into the program's own containers, and so have none to compare.
static bool takesAnyNesting(const Contents& contents) { return contents.format == Format::Dcp && !contents.nesting; }

std::vector<KeyDifference> nestingDifferences(const Contents& first, const Contents& second) {
  if (takesAnyNesting(first) || takesAnyNesting(second)) return {};
  // By key, and by whether it is about the key's type: what each side has.
  std::map<std::pair<std::string, bool>, KeyDifference> found;
  auto collect = [&](const Contents& own, const Contents& other, std::string KeyDifference::*side) {
    for (const Feature& feature : own.nesting ? featuresOf(*own.nesting) : std::vector<Feature>()) {
      if (!other.nesting && !feature.isLostWhenFlat()) continue;
      const bool isKey = feature.kind == Feature::KeyOfAnotherType;
      const char* plain = isKey ? "a string key" : feature.key.empty() ? "a dict" : "no container";
      KeyDifference& difference =
          found.try_emplace({feature.key, isKey}, KeyDifference{feature.key, "", plain, plain}).first->second;
      difference.*side = feature.text;
      // What holds only items that the other lacks is reported with those.
      if (feature.item == Nest::kNoItem || other.metadata.find(own.metadata.entries()[feature.item].key))
        difference.field = "nesting";
    }
  };
  collect(first, second, &KeyDifference::first);
  collect(second, first, &KeyDifference::second);
  std::vector<KeyDifference> differences;
  for (auto& [place, difference] : found)
    if (!difference.field.empty() && difference.first != difference.second)
      differences.push_back(std::move(difference));
  return differences;
}

}  // namespace metatrace::checkpoint
