#include "metatrace/render/report_views.h"

namespace metatrace {

static void describeFields(FieldList<ModelOutcome>& fields) {
  fields.record("ModelOutcome", "What the command gave for one model.");
  fields.add("path", "As it was given.", &ModelOutcome::path);
  fields.add("status", "The exit status that it would have alone.", &ModelOutcome::status);
  fields.add("messages", "What it would print on standard error.", &ModelOutcome::errors);
  fields.addHandWritten<std::variant<CheckView, DiagnosisView, MemoryView, ErrorView, std::monostate>>(
      "result", "What it would print alone.", [](const ModelOutcome& it) {
        return [&](JsonWriter& json, ValueWriter&) { json.raw(it.output.empty() ? "null" : it.output); };
      });
}

void describeFields(FieldList<OutcomesView>& fields) {
  fields.report("Outcomes", "The answers for several models.");
  fields.add("files", "In the order given.", &OutcomesView::outcomes);
}

void reportOutcomesJson(std::span<const ModelOutcome> outcomes, const Sink& sink) {
  writeJson(OutcomesView{outcomes}, sink);
}

}  // namespace metatrace
