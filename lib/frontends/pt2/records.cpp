#include "pt2/records.h"

#include "metatrace/frontends/exports.h"
#include "metatrace/symbolic/parser.h"
#include "metatrace/symbolic/substitution.h"
#include "metatrace/tensor/format.h"
#include "pt2/enums.h"
#include "pt2/sympy.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

namespace metatrace::pt2 {
namespace {

bool isUnbackedName(llvm::StringRef name) { return name.consume_front("u") && llvm::all_of(name, llvm::isDigit); }

/// A float symbol's bounds are no integers, and are not needed.
std::optional<int64_t> boundOf(Json range, std::string_view key) {
  const std::optional<Json> bound = optionalField(range, key);
  return bound && bound->is_int64() ? std::optional<int64_t>(bound->get_int64()) : std::nullopt;
}

}  // namespace

RecordReader::RecordReader(GraphBuilder& builder, Json rangeConstraints) : builder_(builder), graph_(builder.graph()) {
  for (const auto [key, json] : rangeConstraints.get_object()) {
    Range range{boundOf(json, "min_val"), boundOf(json, "max_val")};
    if (range.min && range.max && *range.min > *range.max)
      throw InputError(fmt::format("the range of {} is empty", key));
    if (range.min && !isUnbackedName(key)) range.min = enforcedMinimum(*range.min);
    if (isSymbolName(key))
      declarations_[key].range = range;
    else
      derivedRanges_.emplace_back(key, range);
  }
  llvm::sort(derivedRanges_, llvm::less_first());
}

/// A symbol needs its example when it is declared, but may first show inside a formula such as `s15 + 1`.
void RecordReader::learnFromInput(std::string_view input, Json record) {
  auto learn = [&](Json size, const std::string& meaning) {
    const auto [kind, json] = unionOf(size);
    if (kind != "as_expr") return;
    ShapeEnv scratch;
    const SymScalar value = parseSympy(json["expr_str"], [&](std::string_view name, std::string_view) -> SymScalar {
      return scratch.findSymbol(name) ? scratch.findSymbol(name)->value : scratch.newSymbol(std::string(name));
    });
    const std::optional<Affine> affine = std::holds_alternative<SymInt>(value) ? asAffine(asInt(value)) : std::nullopt;
    if (!affine) return;
    Declaration& declaration = declarations_[scratch.asSymbol(affine->symbol)->name];
    if (int64_t hint = 0; !declaration.example && json["hint"]["as_int"].get(hint) == simdjson::SUCCESS)
      declaration.example = floorDiv(SymInt(hint) - affine->offset, affine->scale).constant();
    const bool isBare = scratch.asSymbol(asInt(value)) != nullptr;
    if (declaration.meaning.empty() || (isBare && !declaration.isBare)) {
      declaration.meaning = isBare ? meaning : fmt::format("in {}, which is {}", meaning, asInt(value));
      declaration.isBare = isBare;
    }
  };
  if (!optionalField(record, "sizes")) return learn(record, fmt::format("the input {}", input));
  for (const auto& [field, noun] : {std::pair("sizes", "dimension"), std::pair("strides", "stride")}) {
    size_t dim = 0;
    for (const Json size : record[field].get_array()) learn(size, fmt::format("{} {} of {}", noun, dim++, input));
  }
  learn(record["storage_offset"], fmt::format("the offset of {}", input));
}

SymScalar RecordReader::symbol(std::string_view name, std::string_view assumptions) {
  if (const Symbol* known = graph_.env.findSymbol(name)) return known->value;
  auto assumes = [&](std::string_view property) { return assumptions.find(property) != std::string_view::npos; };
  if (!assumes("integer=True")) throw Unsupported(fmt::format("{} is a float with no formula", name));
  const Declaration& declaration = declarations_[name];
  Range range = declaration.range.value_or(Range());
  if (!range.min && (assumes("positive=True") || assumes("nonnegative=True")))
    range.min = assumes("positive=True") ? 1 : 0;
  if (isUnbackedName(name))
    return builder_.env().newUnbacked(range, "a size that the file records as depending on data", std::string(name));
  return builder_.env().newSymbol(std::string(name), range, declaration.example, {.reason = declaration.meaning});
}

SymScalar RecordReader::scalar(Json json) {
  const auto [kind, value] = unionOf(json);
  if (kind == "as_int") return SymInt(value.get_int64().value());
  if (kind == "as_bool") return SymBool(value.get_bool().value());
  if (kind == "as_float") return SymFloat(value.is_string() ? floatOf(value) : value.get_double().value());
  const std::string_view text = value["expr_str"];
  if (const auto found = formulas_.find(text); found != formulas_.end()) return found->second;
  const SymScalar formula = parseSympy(text, [this](auto name, auto assumptions) { return symbol(name, assumptions); });
  return formulas_[text] = formula;
}

TensorRecord RecordReader::tensor(Json json) {
  const Json device = json["device"];
  const std::optional<Json> index = optionalField(device, "index");
  TensorRecord record{{.dtype = dtypeOf(json["dtype"])},
                      deviceOf(device["type"], index ? std::optional<int64_t>(index->get_int64()) : std::nullopt)};
  if (const Layout layout = layoutOf(json["layout"]); layout != Layout::Strided)
    throw Unsupported(fmt::format("its layout is {}, and only strided tensors are known", name(layout)));
  TensorMeta& meta = record.meta;
  for (const Json size : json["sizes"].get_array()) meta.sizes.push_back(asInt(scalar(size)));
  for (const Json stride : json["strides"].get_array()) meta.strides.push_back(asInt(scalar(stride)));
  meta.offset = asInt(scalar(json["storage_offset"]));
  meta.requiresGrad = json["requires_grad"];

  if (meta.sizes.size() != meta.strides.size()) throw InputError("its sizes and strides differ in number");
  if (meta.sizes.size() > kHighestRank) throw InputError("it has more than 64 dimensions");
  auto isNegative = [](SymInt value) { return (value < 0).isTrue(); };
  if (llvm::any_of(meta.sizes, isNegative) || llvm::any_of(meta.strides, isNegative) || isNegative(meta.offset))
    throw InputError("a size, a stride or the offset is negative");
  return record;
}

uint32_t RecordReader::add(std::string_view text) {
  const auto [entry, isNew] = records_.try_emplace(hashedJson(text), kNoId);
  if (!isNew) return entry->second;
  const Json json = parseJson(parser_, text);
  return entry->second = builder_.addRecord(optionalField(json, "sizes") ? Record(tensor(json)) : Record(scalar(json)));
}

void RecordReader::addInput(const Input& input, std::string_view text) {
  const size_t before = graph_.records.size();
  builder_.setRecord(input.value, add(text));
  if (graph_.records.size() == before) return;
  // Making the tensor checks its counts of elements and bytes for overflow.
  if (const auto* tensor = std::get_if<TensorRecord>(&graph_.records.back()))
    MetaTensor::strided(graph_.env, tensor->meta);
}

void RecordReader::read(const RecordTexts& texts) {
  auto forEachInput = [&](const auto& visit) {
    for (const Input& input : graph_.inputs) {
      const std::string_view name = graph_.values[input.value].name;
      try {
        if (!texts[input.value].empty()) visit(input, name, texts[input.value]);
      } catch (const Error& error) {
        throw InputError(fmt::format("the input {} cannot be read: {}", name, error.what()));
      }
    }
  };
  forEachInput([&](const Input&, std::string_view name, std::string_view text) {
    if (text.find("as_expr") != std::string_view::npos) learnFromInput(name, parseJson(parser_, text));
  });
  forEachInput([&](const Input& input, std::string_view, std::string_view text) { addInput(input, text); });

  for (ValueId value = 0; value < texts.size(); ++value) {
    try {
      if (!texts[value].empty()) builder_.setRecord(value, add(texts[value]));
    } catch (const Error&) {
      continue;
    } catch (const simdjson::simdjson_error&) {
      continue;
    }
  }
}

void RecordReader::addDerivedRanges() {
  for (const auto& [text, range] : derivedRanges_) {
    try {
      const SymInt value = graph_.env.parse(text);
      const SymBool condition = (range.min ? value >= *range.min : true) & (range.max ? value <= *range.max : true);
      if (!condition.isTrue() && !graph_.env.dependsOnData(condition))
        builder_.addCheck(condition, {.reason = "the file's range for " + text}, /*afterCalls=*/0);
    } catch (const Error& error) {
      builder_.addWarning(fmt::format("the file's range for {} is not checked: {}", text, error.what()));
    }
  }
}

}  // namespace metatrace::pt2
