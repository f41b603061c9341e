#include "metatrace/render/operators.h"

#include "metatrace/render/report_views.h"

#include <fmt/core.h>

namespace metatrace {

void listOperatorsText(std::span<const KnownOperator> operators, const Sink& sink) {
  std::string text;
  for (const KnownOperator& known : operators) text += fmt::format("{}{}\n", known.name, known.schema);
  sink(text);
}

static void describeFields(FieldList<KnownOperator>& fields) {
  fields.record("KnownOperator", "An operator that can be inferred.");
  fields.add("name", "Such as aten.mm.default.", &KnownOperator::name);
  fields.add("schema", "Its signature, in PyTorch's notation.", &KnownOperator::schema);
}

void describeFields(FieldList<OperatorsView>& fields) {
  fields.report("OperatorList", "Every operator that can be inferred.");
  fields.add("operators", "Sorted by name.", &OperatorsView::operators);
}

void listOperatorsJson(std::span<const KnownOperator> operators, const Sink& sink) {
  writeJson(OperatorsView{operators}, sink);
}

void reportCoverageText(std::span<const OperatorUse> uses, const Sink& sink) {
  std::string covered, missing;
  size_t missingCount = 0;
  for (const OperatorUse& use : uses) {
    const std::string name = printable(use.name);
    if (use.missing < use.nodes) covered += fmt::format("{:>8}  {}\n", use.nodes - use.missing, name);
    if (use.missing == 0) continue;
    ++missingCount;
    missing += fmt::format("{:>8}  {}  # {}\n", use.missing, name, printable(use.reason));
  }
  std::string text = covered.empty() ? "" : "covered nodes:\n" + covered;
  if (!missing.empty()) text += "missing nodes:\n" + missing;
  sink(text + fmt::format("{} of {} operators are covered\n", uses.size() - missingCount, uses.size()));
}

static void describeFields(FieldList<OperatorUse>& fields) {
  fields.record("OperatorUse", "An operator of a model.");
  fields.add("name", "Such as aten.mm.default.", &OperatorUse::name);
  fields.add("node_count", "How many nodes call it, with those in subgraphs.", &OperatorUse::nodes);
  fields.add("missing_count", "How many of them cannot be inferred.", &OperatorUse::missing);
  fields.addOptional("reason", "Why the first of those cannot.",
                     [](auto& it) { return onlyIf(it.missing != 0, it.reason); });
}

void describeFields(FieldList<CoverageView>& fields) {
  fields.report("Coverage", "The operators of a model, and which of them cannot be inferred.");
  fields.add("is_complete", "Whether every node can be inferred.", [](auto& it) { return areCovered(it.uses); });
  fields.add("uses", "Sorted by name.", &CoverageView::uses);
}

void reportCoverageJson(std::span<const OperatorUse> uses, const Sink& sink) { writeJson(CoverageView{uses}, sink); }

}  // namespace metatrace
