#pragma once

// The sizes that a file records, and the symbols and ranges behind them.

#include "metatrace/graph/builder.h"
#include "metatrace/support/text_map.h"
#include "pt2/json.h"

#include <llvm/ADT/StringMap.h>

namespace metatrace::pt2 {

/// The JSON text of a value's record, from `tensor_values` or one of the `sym_*_values`. Empty if it has none.
using RecordTexts = std::vector<std::string_view>;

class RecordReader {
public:
  RecordReader(GraphBuilder& builder, Json rangeConstraints);

  /// Fills in `Value::record`. An input's record must be sound, or this throws InputError. Any other that cannot be
  /// read is left out.
  void read(const RecordTexts& texts);

  /// A range on a formula, such as `s15 + 1`, becomes a check. Call it after `read`.
  void addDerivedRanges();

private:
  struct Declaration {
    std::optional<Range> range;
    std::optional<int64_t> example;
    std::string meaning;
    /// The meaning is that of a size which is the symbol itself.
    bool isBare = false;
  };

  void learnFromInput(std::string_view input, Json record);
  SymScalar symbol(std::string_view name, std::string_view assumptions);
  SymScalar scalar(Json json);
  TensorRecord tensor(Json json);
  uint32_t add(std::string_view text);
  void addInput(const Input& input, std::string_view text);

  GraphBuilder& builder_;
  const Graph& graph_;
  simdjson::dom::parser parser_;
  llvm::StringMap<Declaration> declarations_;
  std::vector<std::pair<std::string, Range>> derivedRanges_;
  /// Layers repeat, so most records and formulas are found here by their text.
  TextMap<uint32_t> records_;
  llvm::StringMap<SymScalar> formulas_;
};

}  // namespace metatrace::pt2
