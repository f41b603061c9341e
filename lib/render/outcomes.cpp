#include "metatrace/formats/json_writer.h"
#include "metatrace/render/terminal.h"

namespace metatrace {

void reportOutcomesJson(std::span<const ModelOutcome> outcomes, const Sink& sink) {
  JsonWriter json(sink);
  auto write = [&](const ModelOutcome& outcome) {
    json.raw(R"({"path":)").string(outcome.path).raw(R"(,"status":)").integer(outcome.status);
    json.raw(R"(,"messages":)").string(outcome.errors);
    json.raw(",\n\"result\":").raw(outcome.output.empty() ? "null" : outcome.output).raw("}");
  };
  json.raw("{\"version\":1,\"files\":[\n").join(outcomes, write, ",\n").raw("]}\n").flush();
}

}  // namespace metatrace
