#pragma once

// A saved graph states once whatever its nodes and values repeat, and refers to it by number.

#include "metatrace/graph/graph.h"

namespace metatrace::saved {

template <class Item>
struct Table {
  /// In order of first use.
  std::vector<Item> distinct;
  /// For each user, its index in `distinct`, or kNoId if it has none.
  std::vector<uint32_t> numbers;
};

/// By call: the first node that has the same operator and argument names.
Table<const Node*> operatorTable(const Graph& graph);
/// By call: one part of its location, unless that is empty.
Table<std::string_view> locationTable(const Graph& graph, std::string_view Location::*part);
/// By value.
Table<const Record*> recordTable(const Graph& graph);

}  // namespace metatrace::saved
