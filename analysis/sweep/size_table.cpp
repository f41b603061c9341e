#include "sweep/size_table.h"

#include "metatrace/symbolic/parser.h"
#include "metatrace/tensor/typed_text.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <bit>

namespace metatrace {
namespace analysis {

void checkRowCount(size_t count) {
  if (count > SizeTable::kMostRows) throw InputError("a sweep may have at most 1,000,000 points");
}

void addSizeName(SizeTable& table, std::string_view name) {
  if (!isSymbolName(name)) throw InputError(fmt::format("'{}' is no name for a size", name.substr(0, 60)));
  if (llvm::is_contained(table.names, name)) throw InputError(fmt::format("the size {} is given twice", name));
  table.names.emplace_back(name);
}

int64_t sizeIn(std::string_view text) {
  if (const int64_t size = parseTypedInteger(text).value_or(-1); size >= 0) return size;
  throw InputError(fmt::format("'{}' is no size, which is a whole number in plain digits", text.substr(0, 60)));
}

}  // namespace analysis

namespace {

using namespace analysis;

void addRange(SizeTable& table, llvm::StringRef text) {
  if (!text.contains("..")) return table.rows.push_back({sizeIn(text)});
  auto [ends, stepText] = text.split(':');
  const auto [firstText, lastText] = ends.split("..");
  const bool isFactor = (stepText = stepText.trim()).consume_front_insensitive("x");
  const int64_t first = sizeIn(firstText);
  const int64_t last = sizeIn(lastText);
  const int64_t step = text.contains(':') ? sizeIn(stepText) : 1;
  if (first > last || step < (isFactor ? 2 : 1) || (isFactor && first == 0))
    throw InputError(fmt::format("the range '{}' does not lead upwards", text.trim().str()));
  for (__int128_t value = first; value <= last; value = isFactor ? value * step : value + step) {
    table.rows.push_back({static_cast<int64_t>(value)});
    checkRowCount(table.rows.size());
  }
}

}  // namespace

/// A list has any length, so `8,192` may be two sizes, or the round number that it spells. A space tells them apart.
/// `1,536` is such a number too, but `32,256` is two powers of 2.
static void refuseSpelledSizes(llvm::StringRef list) {
  for (size_t comma = list.find(','); comma != llvm::StringRef::npos; comma = list.find(',', comma + 1)) {
    const llvm::StringRef before = list.slice(list.find_last_not_of("0123456789", comma) + 1, comma);
    const llvm::StringRef after = list.substr(comma + 1).take_while(llvm::isDigit);
    uint64_t joined = 0;
    if (before.empty() || before.size() > 3 || after.size() != 3) continue;
    if (llvm::to_integer(before.str() + after.str(), joined, 10) && joined > 1000 && joined % 256 == 0 &&
        (std::has_single_bit(joined) || (before.size() == 1 && !std::has_single_bit(joined % 1000))))
      throw InputError(fmt::format(
          "'{0},{1}' is ambiguous, since a comma separates sizes: write {2} for one size, or '{0}, {1}' for two",
          before.str(), after.str(), joined));
  }
}

SizeTable parseGridAxis(std::string_view text) {
  const auto [name, list] = llvm::StringRef(text).split('=');
  const std::vector<std::string_view> items = splitTypedList(list);
  if (items.empty())
    throw InputError(fmt::format("'{}' is not of the form NAME=VALUES, such as batch=1,2,4 or seq=128..4096:x2", text));
  refuseSpelledSizes(list);
  SizeTable table{{}, {}};
  addSizeName(table, trimTyped(name));
  for (const std::string_view item : items) addRange(table, item);
  return table;
}

SizeTable crossed(const SizeTable& outer, const SizeTable& inner) {
  checkRowCount(outer.rows.size() * inner.rows.size());
  SizeTable table{outer.names, {}, outer.unusedColumns};
  llvm::append_range(table.unusedColumns, inner.unusedColumns);
  for (const std::string& name : inner.names) addSizeName(table, name);
  for (const std::vector<int64_t>& start : outer.rows)
    for (const std::vector<int64_t>& end : inner.rows) llvm::append_range(table.rows.emplace_back(start), end);
  return table;
}

}  // namespace metatrace
