#include "metatrace/render/operators.h"

#include "metatrace/formats/json_writer.h"
#include "metatrace/render/terminal.h"

#include <fmt/core.h>

namespace metatrace {

void listOperatorsText(std::span<const KnownOperator> operators, const Sink& sink) {
  std::string text;
  for (const KnownOperator& known : operators) text += fmt::format("{}{}\n", known.name, known.schema);
  sink(text);
}

void listOperatorsJson(std::span<const KnownOperator> operators, const Sink& sink) {
  JsonWriter json(sink);
  json.raw(R"({"version":1,"operators":[)").join(operators, [&](const KnownOperator& known) {
    json.raw(R"({"name":)").string(known.name).raw(R"(,"schema":)").string(known.schema).raw("}");
  });
  json.raw("]}\n").flush();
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

void reportCoverageJson(std::span<const OperatorUse> uses, const Sink& sink) {
  JsonWriter json(sink);
  json.raw(R"({"version":1,"operators":[)").join(uses, [&](const OperatorUse& use) {
    json.raw(R"({"name":)").string(use.name).raw(R"(,"nodes":)").integer(static_cast<int64_t>(use.nodes));
    json.raw(R"(,"missing":)").integer(static_cast<int64_t>(use.missing));
    if (use.missing != 0) json.raw(R"(,"reason":)").string(use.reason);
    json.raw("}");
  });
  json.raw("]}\n").flush();
}

}  // namespace metatrace
