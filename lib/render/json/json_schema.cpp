#include "metatrace/render/json_schema.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>

#include <set>

namespace metatrace {
namespace {

class SchemaWriter {
public:
  explicit SchemaWriter(const Sink& sink) : json_(sink) {}

  void write(std::string_view command, std::span<const LazyReportType> answers) {
    json_.raw(R"({"$schema":"https://json-schema.org/draft/2020-12/schema",)").raw("\n\"title\":");
    json_.string(fmt::format("meta-trace{}{}", command.empty() ? "" : " ", command)).raw(",\n");
    alternatives(answers);
    json_.raw(",\n\"$defs\":{\n").raw(kFormula);
    forEachNamedType(answers, /*isJson=*/true, [this](const ReportType& type) {
      json_.raw(",\n").string(type.name).raw(R"(:{"description":)").string(type.meaning).raw(",");
      definition(type);
      json_.raw("}");
    });
    json_.raw("}}\n").flush();
  }

private:
  static constexpr std::string_view kFormula =
      R"("Formula":{"description":"An integer, or a Python expression over symbols and definitions.",)"
      R"("type":["integer","string"]})";

  /// Each of these writes keywords, without the braces around them.
  void reference(const ReportType& type) {
    if (type.name.empty()) return definition(type);
    json_.raw(R"("$ref":"#/$defs/)").raw(type.name).raw("\"");
  }

  void definition(const ReportType& type) {
    using Kind = ReportType::Kind;
    switch (type.kind) {
    case Kind::Null: json_.raw(R"("type":"null")"); return;
    case Kind::Boolean: json_.raw(R"("type":"boolean")"); return;
    case Kind::Integer: json_.raw(R"("type":"integer")"); return;
    case Kind::Real: json_.raw(R"("anyOf":[{"type":"number"},{"type":"string","enum":["inf","-inf","nan"]}])"); return;
    case Kind::Text:
    case Kind::Condition: json_.raw(R"("type":"string")"); return;
    case Kind::Formula: json_.raw(R"("$ref":"#/$defs/Formula")"); return;
    case Kind::List: return nested(R"("type":"array","items":)", type.parts[0]);
    case Kind::Map: return nested(R"("type":"object","additionalProperties":)", type.parts[0]);
    case Kind::Choice: return alternatives(type.parts);
    case Kind::Record: return record(type);
    }
  }

  void nested(std::string_view before, LazyReportType type) {
    json_.raw(before).raw("{");
    reference(type());
    json_.raw("}");
  }

  void alternatives(std::span<const LazyReportType> types) {
    json_.raw(R"("anyOf":[)").join(types, [this](LazyReportType type) { nested("", type); }).raw("]");
  }

  void strings(std::span<const std::string_view> texts) {
    json_.raw("[").join(texts, [this](std::string_view text) { json_.string(text); }).raw("]");
  }

  void record(const ReportType& type) {
    std::vector<std::string_view> required;
    json_.raw(R"("type":"object","properties":{)");
    if (type.isReport) {
      required.emplace_back("version");
      json_.raw("\n  ").raw(R"("version":{"description":"Of these formats.","type":"integer","const":)");
      json_.integer(kReportVersion).raw("},");
    }
    json_.join(type.fields, [&](const ReportField& field) {
      if (!field.isOptional) required.push_back(field.name);
      json_.raw("\n  ").string(field.name).raw(R"(:{"description":)").string(field.meaning).raw(",");
      reference(field.type());
      if (!field.words.empty()) json_.raw(R"(,"enum":)"), strings(field.words);
      json_.raw("}");
    });
    if (type.longestFormula != 0) {
      required.emplace_back("definitions");
      json_.raw(",\n  ").raw(R"("definitions":{"description":"Names for long formulas. Each uses only symbols and )"
                             R"(the names before it.","type":"object","additionalProperties":{"type":"string"}})");
    }
    json_.raw("},\n  ").raw(R"("additionalProperties":false,"required":)");
    strings(required);
    if (type.isTagged) json_.raw(R"(,"minProperties":1,"maxProperties":1)");
  }

  JsonWriter json_;
};

}  // namespace

void forEachNamedType(std::span<const LazyReportType> roots, bool isJson,
                      const std::function<void(const ReportType&)>& visit) {
  std::set<std::string_view> seen;
  const std::function<void(LazyReportType)> walk = [&](LazyReportType lazy) {
    const ReportType& type = lazy();
    if (!type.name.empty() && !seen.insert(type.name).second) return;
    for (const LazyReportType part : type.parts) walk(part);
    for (const ReportField& field : type.fields)
      if (isJson || !field.isJsonOnly) walk(field.type);
    if (!type.name.empty()) visit(type);
  };
  for (const LazyReportType root : roots) walk(root);
}

void writeJsonSchema(std::span<const JsonCommand> commands, std::string_view name, const Sink& sink) {
  std::vector<LazyReportType> answers;
  std::string known;
  for (const JsonCommand& command : commands) {
    (known += known.empty() ? "" : ", ") += command.name;
    if (!name.empty() && command.name != name && command.name.substr(0, command.name.find(' ')) != name) continue;
    for (const LazyReportType answer : command.answers)
      if (llvm::none_of(answers, [&](LazyReportType seen) { return seen().name == answer().name; }))
        answers.push_back(answer);
  }
  if (answers.empty()) throw InputError(fmt::format("'{}' is no command that prints JSON; those are {}", name, known));
  SchemaWriter(sink).write(name, answers);
}

}  // namespace metatrace
