#include "saved/tables.h"

#include <llvm/ADT/StringMap.h>

#include <bit>

namespace metatrace::saved {
namespace {

/// `describe(user, key)` returns the user's item and appends what identifies that to `key`, or nothing if it has none.
template <class Item, class User, class Describe>
Table<Item> tabulate(std::span<const User> users, const Describe& describe) {
  Table<Item> table;
  table.numbers.reserve(users.size());
  llvm::StringMap<uint32_t> known;
  std::string key;
  for (const User& user : users) {
    key.clear();
    const Item item = describe(user, key);
    const uint32_t number = key.empty() ? kNoId : known.try_emplace(key, table.distinct.size()).first->second;
    if (number == table.distinct.size()) table.distinct.push_back(item);
    table.numbers.push_back(number);
  }
  return table;
}

/// The bytes of a formula's handle are its identity.
template <class... Parts>
void appendBytes(std::string& key, const Parts&... parts) {
  (key.append(std::bit_cast<std::array<char, sizeof parts>>(parts).data(), sizeof parts), ...);
}

void appendText(std::string& key, std::string_view text) {
  appendBytes(key, text.size());
  key += text;
}

void identify(const Record& record, std::string& key) {
  appendBytes(key, record.index());
  if (const auto* scalar = std::get_if<SymScalar>(&record))
    return std::visit([&](auto value) { appendBytes(key, scalar->index(), value); }, *scalar);
  if (const auto* type = std::get_if<TypeRecord>(&record)) {
    appendBytes(key, type->dtype, type->isSequence, type->isOptional, type->sizes.has_value());
    for (const SymInt size : type->sizes.value_or(Dims())) appendBytes(key, size);
    return;
  }
  const auto& [meta, device] = std::get<TensorRecord>(record);
  appendBytes(key, device.type, device.index, meta.dtype, meta.offset, meta.hasExactUnitStrides, meta.isConj,
              meta.isNeg, meta.requiresGrad, meta.isWrappedNumber);
  for (const Dims* dims : {&meta.sizes, &meta.strides})
    for (const SymInt value : *dims) appendBytes(key, value);
}

}  // namespace

Table<const Node*> operatorTable(const Graph& graph) {
  return tabulate<const Node*>(graph.calls(), [](const Node& node, std::string& key) {
    appendText(key, node.op);
    for (size_t i = 0; i < node.args.size(); ++i) appendText(key, node.argName(i));
    return &node;
  });
}

Table<std::string_view> locationTable(const Graph& graph, std::string_view Location::*part) {
  return tabulate<std::string_view>(graph.calls(), [&](const Node& node, std::string& key) {
    key += node.location.*part;
    return node.location.*part;
  });
}

Table<const Record*> recordTable(const Graph& graph) {
  return tabulate<const Record*>(std::span(graph.values), [&](const Value& value, std::string& key) {
    const Record* record = value.record == kNoId ? nullptr : &graph.records[value.record];
    if (record) identify(*record, key);
    return record;
  });
}

}  // namespace metatrace::saved
