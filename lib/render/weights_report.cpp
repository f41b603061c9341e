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

static void describeFields(FieldList<WeightMismatch>& fields) {
  fields.record("WeightMismatch", "A weight that the checkpoint has in another form.");
  fields.add("key", "The model's key.", &WeightMismatch::key);
  fields.add("field", "What differs.", &WeightMismatch::field).oneOf({"sizes", "dtype", "kind"});
  fields.add("model", "Such as float32[8, 4].", &WeightMismatch::model);
  fields.add("checkpoint", "Such as float32[8, 5].", &WeightMismatch::checkpoint);
}

void describeFields(FieldList<WeightsCheck>& fields) {
  fields.record("WeightsCheck", "How a checkpoint fits the model's parameters and persistent buffers.");
  fields.add("fits", "Whether nothing is missing, unexpected or mismatched.", &WeightsCheck::fits);
  fields.add("matched", "How many weights agree.", &WeightsCheck::matched);
  fields.add("ignored", "How many items are no weights of this model, such as an optimizer's.", &WeightsCheck::ignored);
  fields.add("model_prefix", "What the model's keys are compared without.", &WeightsCheck::modelPrefix);
  fields.add("checkpoint_prefix", "What the checkpoint's keys are compared without.", &WeightsCheck::checkpointPrefix);
  fields.add("other_prefixes", "Those under which as many keys agree.", &WeightsCheck::otherPrefixes);
  fields.add("missing", "Keys that only the model has.", &WeightsCheck::missing);
  fields.add("unexpected", "Keys that only the checkpoint has.", &WeightsCheck::unexpected);
  fields.add("tied", "Weights that are absent, but tied to one that is there.", &WeightsCheck::tied);
  fields.add("renamed", "Weights that the checkpoint has under a former name.", &WeightsCheck::renamed);
  fields.add("defaulted", "Buffers that are absent, and that the model sets itself.", &WeightsCheck::defaulted);
  fields.add("unused", "Tensors of the checkpoint that the model does without.", &WeightsCheck::unused);
  fields.add("mismatched", "Weights whose sizes or dtypes differ.", &WeightsCheck::mismatched);
}

}  // namespace metatrace
