#include "weights_report.h"

#include "metatrace/render/dump.h"
#include "phrases.h"

#include <fmt/core.h>

namespace metatrace {

std::string weightsText(const WeightsCheck& check) {
  std::vector<std::string> mismatched;
  mismatched.reserve(check.mismatched.size());
  for (const WeightMismatch& found : check.mismatched)
    mismatched.push_back(fmt::format("{}: the model has {}, and the checkpoint {}{}", found.key, found.model,
                                     found.checkpoint, found.field == "dtype" ? ", which loading would convert" : ""));
  std::string text = section("missing from the checkpoint", linesOf(check.missing)) +
                     section("unexpected in the checkpoint", linesOf(check.unexpected)) +
                     section("mismatched", linesOf(mismatched)) +
                     section("not in the checkpoint, but tied to a weight that is", linesOf(check.tied)) +
                     section("in the checkpoint under a former name", linesOf(check.renamed)) +
                     section("not in the checkpoint, but set by the model itself", linesOf(check.defaulted)) +
                     section("in the checkpoint, but not needed", linesOf(check.unused));
  if (!check.renamed.empty() || !check.defaulted.empty() || !check.unused.empty())
    text += "from_pretrained allows for former names and for keys that are not needed. A strict load_state_dict does "
            "not.\n";
  for (const auto& [side, prefix] :
       {std::pair("checkpoint", check.checkpointPrefix), std::pair("model", check.modelPrefix)})
    if (!prefix.empty())
      text += fmt::format(
          "The {}'s keys have the prefix '{}', and are compared without it. A loader must allow for it too.\n", side,
          printable(prefix));
  for (const std::string& prefix : check.otherPrefixes)
    text += fmt::format("As many keys agree under '{}', which is not compared; --prefix chooses.\n", printable(prefix));
  if (check.ignored > 0)
    text += fmt::format("Left aside as no weights of this model: {}.\n", counted(check.ignored, "other item"));
  if (check.fits())
    return text +
           fmt::format("The checkpoint fits the model's {}.\n", counted(check.matched + check.tied.size(), "weight"));
  return text +
         fmt::format("The checkpoint does not fit the model: {} matching, {} missing, {} unexpected, {} mismatched.\n",
                     check.matched, check.missing.size(), check.unexpected.size(), check.mismatched.size());
}

void writeWeights(JsonWriter& json, const WeightsCheck& check) {
  json.raw(R"({"fits":)").raw(jsonOf(check.fits())).raw(R"(,"matched":)").integer(static_cast<int64_t>(check.matched));
  json.raw(R"(,"ignored":)").integer(static_cast<int64_t>(check.ignored));
  json.raw(R"(,"model_prefix":)")
      .string(check.modelPrefix)
      .raw(R"(,"checkpoint_prefix":)")
      .string(check.checkpointPrefix);
  writeStrings(json.raw(R"(,"other_prefixes":)"), check.otherPrefixes);
  writeStrings(json.raw(",\n\"missing\":"), check.missing);
  writeStrings(json.raw(",\n\"unexpected\":"), check.unexpected);
  writeStrings(json.raw(",\n\"tied\":"), check.tied);
  writeStrings(json.raw(",\n\"renamed\":"), check.renamed);
  writeStrings(json.raw(",\n\"defaulted\":"), check.defaulted);
  writeStrings(json.raw(",\n\"unused\":"), check.unused);
  auto write = [&](const WeightMismatch& found) {
    json.raw(R"({"key":)").string(found.key).raw(R"(,"field":)").string(found.field);
    json.raw(R"(,"model":)").string(found.model).raw(R"(,"checkpoint":)").string(found.checkpoint).raw("}");
  };
  json.raw(",\n\"mismatched\":[").join(check.mismatched, write, ",\n").raw("]}");
}

}  // namespace metatrace
