#include "metatrace/analysis/sweep.h"
#include "metatrace/symbolic/parser.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

namespace metatrace {
namespace {

void checkRowCount(size_t count) {
  if (count > SizeTable::kMostRows) throw InputError("a sweep may have at most 1,000,000 points");
}

void addName(SizeTable& table, llvm::StringRef name) {
  if (!isSymbolName(name)) throw InputError(fmt::format("'{}' is no name for a size", name.take_front(60).str()));
  if (llvm::is_contained(table.names, name)) throw InputError(fmt::format("the size {} is given twice", name.str()));
  table.names.push_back(name.str());
}

int64_t sizeIn(llvm::StringRef text) {
  int64_t size = 0;
  llvm::StringRef digits = text.trim();
  digits.consume_back(".0");  // As a column of floats is written. Three zeros might part thousands.
  if (digits.getAsInteger(10, size) || size < 0)
    throw InputError(
        fmt::format("'{}' is no size, which is a whole number in plain digits", text.trim().take_front(60).str()));
  return size;
}

void addRange(SizeTable& table, llvm::StringRef text) {
  if (!text.contains("..")) return table.rows.push_back({sizeIn(text)});
  auto [ends, stepText] = text.split(':');
  const auto [firstText, lastText] = ends.split("..");
  const bool isFactor = (stepText = stepText.trim()).consume_front("x");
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

/// Without quotes, and without the empty cells that a spreadsheet leaves at the end.
llvm::SmallVector<llvm::StringRef> cellsOf(llvm::StringRef line, char separator) {
  llvm::SmallVector<llvm::StringRef> cells;
  separator == ' ' ? llvm::SplitString(line, cells) : line.split(cells, separator);
  for (llvm::StringRef& cell : cells) cell = cell.trim().trim('"').trim();
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

}  // namespace

SizeTable parseGridAxis(std::string_view text) {
  const auto [name, list] = llvm::StringRef(text).split('=');
  if (list.trim().empty())
    throw InputError(fmt::format("'{}' is not of the form NAME=VALUES, such as batch=1,2,4 or seq=128..4096:x2", text));
  SizeTable table{{}, {}};
  addName(table, name.trim());
  for (const llvm::StringRef item : llvm::split(list, ',')) addRange(table, item);
  return table;
}

SizeTable parseSizeTable(std::string_view text) {
  llvm::StringRef rest = text;
  rest.consume_front("\xEF\xBB\xBF");
  if (rest.contains('\0')) throw InputError("it is not text in UTF-8");
  SizeTable table{{}, {}};
  char separator = ' ';
  for (size_t number = 1; !rest.empty(); ++number) {
    const llvm::StringRef whole = rest.take_until([](char c) { return c == '\n' || c == '\r'; });
    rest = rest.substr(whole.size() + (rest.substr(whole.size(), 2) == "\r\n" ? 2 : 1));
    // A spreadsheet's `#N/A` is no comment.
    const llvm::StringRef line = whole.trim() == "#" ? "" : whole.split("# ").first;
    if (line.find_first_not_of(" \t,;\"") == llvm::StringRef::npos) continue;
    try {
      if (table.names.empty()) {
        if (const size_t found = line.find_first_of(",;|"); found != llvm::StringRef::npos) separator = line[found];
        for (const llvm::StringRef name : cellsOf(line, separator)) addName(table, name);
        continue;
      }
      std::vector<int64_t>& row = table.rows.emplace_back();
      for (const llvm::StringRef cell : cellsOf(line, separator)) row.push_back(sizeIn(cell));
      if (row.size() != table.names.size())
        throw InputError(fmt::format("it has {} sizes, but the first line names {}", row.size(), table.names.size()));
    } catch (const InputError& error) {
      throw InputError(fmt::format("line {}: {}{}", number, error.what(),
                                   table.rows.empty() ? "; the first line names the sizes, such as batch,seq" : ""));
    }
    checkRowCount(table.rows.size());
  }
  if (table.rows.empty()) throw InputError("it has no sizes: a line of names must be followed by lines of numbers");
  return table;
}

SizeTable crossed(const SizeTable& outer, const SizeTable& inner) {
  checkRowCount(outer.rows.size() * inner.rows.size());
  SizeTable table{outer.names, {}};
  for (const std::string& name : inner.names) addName(table, name);
  for (const std::vector<int64_t>& start : outer.rows)
    for (const std::vector<int64_t>& end : inner.rows) llvm::append_range(table.rows.emplace_back(start), end);
  return table;
}

}  // namespace metatrace
