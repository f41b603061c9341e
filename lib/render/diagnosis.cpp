#include "metatrace/render/report_views.h"
#include "phrases.h"
#include "json/common_fields.h"

#include <llvm/ADT/StringRef.h>

namespace metatrace {
namespace {

std::string printableLines(llvm::StringRef text, std::string_view indent) {
  std::string lines;
  for (; !text.empty(); text = text.split('\n').second) (lines += indent) += printable(text.split('\n').first) + "\n";
  return lines;
}

std::string flagsOf(std::span<const InputSizes> inputs) {
  std::string flags;
  for (const InputSizes& given : inputs) {
    flags += (flags.empty() ? "--input " : " --input ") + given.input + "=";
    for (const InputSizes::Size& size : given.sizes) {
      if (&size != given.sizes.data()) flags += ',';
      const auto* number = std::get_if<int64_t>(&size);
      flags += number ? std::to_string(*number) : size.index() == 0 ? "_" : std::get<std::string>(size);
    }
  }
  return flags;
}

}  // namespace

void describeFields(FieldList<DiagnosisView>& fields) {
  fields.report("Diagnosis", "Why sizes are refused, and the nearest that are not.");
  fields.include([](auto& it) { return it.failure; });
  fields.add("without_guard", "If a guard of the file refuses the sizes, the error that there would be without it.",
             [](auto& it) { return it.diagnosis.withoutGuard; });
  fields.add("failing_node", "The node that fails at these sizes, or that would without the guard.",
             [](const DiagnosisView& it) {
               const Failure failure = it.diagnosis.withoutGuard.value_or(it.failure);
               return failure.kind == Failure::Kind::Shape ? failure.node : std::nullopt;
             });
  fields.add("nearest", "Legal sizes for each input, nearest first. Null leaves a size as it is.", [](auto& it) {
    return listOf(it.diagnosis.nearest, [](const std::vector<InputSizes>& inputs) {
      return listOf(inputs, [](const InputSizes& given) { return std::pair(given.input, given.sizes); });
    });
  });
}

void reportDiagnosisText(const Failure& failure, const Diagnosis& diagnosis, const Sink& sink) {
  std::vector<std::string> nearest;
  nearest.reserve(diagnosis.nearest.size());
  for (const std::vector<InputSizes>& sizes : diagnosis.nearest) nearest.push_back(flagsOf(sizes));
  const std::string unguarded = diagnosis.withoutGuard ? diagnosis.withoutGuard->message : "";
  finishText(printableLines(failure.message, "") + "\n" +
                 section("without that guard, this node would fail", printableLines(unguarded, "  ")) +
                 section("the nearest legal sizes", linesOf(nearest)),
             sink);
}

void reportDiagnosisJson(const Failure& failure, const Diagnosis& diagnosis, const Sink& sink) {
  writeJson(DiagnosisView{failure, diagnosis}, sink);
}

}  // namespace metatrace
