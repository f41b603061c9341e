#include "metatrace/render/dump.h"
#include "metatrace/render/reports.h"
#include "phrases.h"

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

void writeSizes(JsonWriter& json, const InputSizes& given) {
  json.string(given.input).raw(":[").join(given.sizes, [&](const InputSizes::Size& size) {
    const auto* number = std::get_if<int64_t>(&size);
    number ? json.integer(*number) : size.index() == 0 ? json.raw("null") : json.string(std::get<std::string>(size));
  });
  json.raw("]");
}

}  // namespace

void reportDiagnosisText(std::string_view error, const Diagnosis& diagnosis, const Sink& sink) {
  std::vector<std::string> nearest;
  nearest.reserve(diagnosis.nearest.size());
  for (const std::vector<InputSizes>& sizes : diagnosis.nearest) nearest.push_back(flagsOf(sizes));
  finishText(printableLines(error, "") + "\n" +
                 section("without that guard, this node would fail", printableLines(diagnosis.failingNode, "  ")) +
                 section("the nearest legal sizes", linesOf(nearest)),
             sink);
}

void reportDiagnosisJson(std::string_view error, const Diagnosis& diagnosis, const Sink& sink) {
  JsonWriter json(sink);
  json.raw(R"({"version":1,"error":)").string(error).raw(",\n\"failing_node\":");
  diagnosis.failingNode.empty() ? json.raw("null") : json.string(diagnosis.failingNode);
  json.raw(",\n\"nearest\":[").join(diagnosis.nearest, [&](const std::vector<InputSizes>& inputs) {
    json.raw("{").join(inputs, [&](const InputSizes& given) { writeSizes(json, given); }).raw("}");
  });
  json.raw("]}\n").flush();
}

}  // namespace metatrace
