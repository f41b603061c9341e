#include "metatrace/graph/formulas.h"

namespace metatrace {

void addFormulas(std::span<const Arg> args, std::vector<SymScalar>& formulas) {
  for (const Arg& arg : args) {
    if (arg.isList()) addFormulas(arg.list(), formulas);
    if (arg.isNumber() && arg.kind() != Arg::Kind::Complex) formulas.push_back(arg.scalar());
  }
}

void addFormulas(const Record& record, std::vector<SymScalar>& formulas) {
  if (const auto* scalar = std::get_if<SymScalar>(&record)) return formulas.push_back(*scalar);
  if (const auto* type = std::get_if<TypeRecord>(&record)) {
    if (type->sizes) formulas.insert(formulas.end(), type->sizes->begin(), type->sizes->end());
    return;
  }
  const TensorMeta& meta = std::get<TensorRecord>(record).meta;
  formulas.insert(formulas.end(), meta.sizes.begin(), meta.sizes.end());
  formulas.insert(formulas.end(), meta.strides.begin(), meta.strides.end());
  formulas.insert(formulas.end(), {meta.offset, meta.hasExactUnitStrides});
}

std::vector<SymScalar> formulasOf(const Graph& graph, std::span<const Record* const> records) {
  std::vector<SymScalar> formulas;
  for (const Record* record : records) addFormulas(*record, formulas);
  for (const Input& input : graph.inputs) addFormulas(input.elements, formulas);
  for (const Node& node : graph.calls()) addFormulas(node.args, formulas);
  for (const Block& block : graph.blocks) addFormulas(block.outputs, formulas);
  for (const Node& node : graph.nodes)
    if (node.kind == Node::Kind::Check) formulas.emplace_back(node.condition());
  for (const Guard& choice : graph.layoutChoices) formulas.emplace_back(choice.condition);
  return formulas;
}

std::vector<SymScalar> formulasOf(const Graph& graph) {
  std::vector<const Record*> records;
  records.reserve(graph.records.size());
  for (const Record& record : graph.records) records.push_back(&record);
  return formulasOf(graph, records);
}

TensorMeta substituted(TensorMeta meta, Substitution& substitution) {
  for (Dims* dims : {&meta.sizes, &meta.strides})
    for (SymInt& value : *dims) value = substitution(value);
  meta.offset = substitution(meta.offset);
  meta.hasExactUnitStrides = substitution(meta.hasExactUnitStrides);
  return meta;
}

}  // namespace metatrace
