// Reading a list of sizes, as a spreadsheet, pandas or a person writes one.

#include "metatrace/analysis/sweep.h"
#include "metatrace/symbolic/parser.h"
#include "metatrace/tensor/typed_text.h"
#include "sweep/size_table.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>

namespace metatrace {
namespace {

using llvm::StringRef;

struct Cell {
  std::string text;
  bool isQuoted = false;
};
using Cells = std::vector<Cell>;

bool endsLine(char c) { return c == '\n' || c == '\r'; }

/// A spreadsheet's `#N/A` is no comment.
bool startsComment(StringRef text) {
  return text.consume_front("#") && (text.empty() || text.front() == ' ' || endsLine(text.front()));
}

/// Takes off one record of RFC 4180, with its line end. The separator ' ' stands for any run of spaces and tabs.
/// Empty if a quote is never closed.
std::optional<Cells> takeRecord(StringRef& text, char separator) {
  auto separates = [&](char c) { return c == separator || (separator == ' ' && c == '\t'); };
  auto isAtEnd = [&] { return text.empty() || endsLine(text.front()) || startsComment(text); };
  Cells cells;
  while (true) {
    Cell cell;
    text = text.ltrim(separator == '\t' ? " " : " \t");
    cell.isQuoted = text.take_front() == "\"";
    while (text.consume_front("\"")) {
      if (!text.contains('"')) return std::nullopt;
      const auto [inside, rest] = text.split('"');
      cell.text += inside;
      text = rest;
    }
    for (; !isAtEnd() && !separates(text.front()); text = text.drop_front()) cell.text += text.front();
    cell.text = StringRef(cell.text).trim().str();
    if (separator != ' ' || cell.isQuoted || !cell.text.empty()) cells.push_back(std::move(cell));
    if (isAtEnd()) break;
    text = text.drop_front();
  }
  text = text.drop_until(endsLine);
  if (!text.consume_front("\r\n")) text = text.substr(1);
  return cells;
}

bool isDigits(StringRef text) { return !text.empty() && llvm::all_of(text, llvm::isDigit); }
bool looksWhole(StringRef text) { return isDigits(text.rtrim('0').take_back() == "." ? text.rsplit('.').first : text); }

/// `Batch Size` and `batch_size` have the same.
std::string lettersOf(StringRef name) {
  std::string letters = name.lower();
  llvm::erase_if(letters, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return letters;
}

/// By a slip after the first letter, or as `batch_size` is to `batch`.
bool resembles(StringRef heading, StringRef size) {
  auto stemOf = [](StringRef name) {
    const std::string letters = lettersOf(name);
    StringRef stem = letters;
    for (const StringRef ending : {"s", "size", "length", "len", "uence"})
      if (stem != ending) stem.consume_back(ending);
    return stem.str();
  };
  const std::string a = stemOf(heading), b = stemOf(size);
  if (a.substr(0, 1) != b.substr(0, 1)) return false;
  return std::ranges::is_permutation(a, b) || (std::max(a.size(), b.size()) > 2 && StringRef(a).edit_distance(b) == 1);
}

class SizeListReader {
public:
  SizeListReader(StringRef text, std::span<const std::string> sizes) : text_(text), rest_(text), sizes_(sizes) {}

  SizeTable read() {
    while (!rest_.empty()) {
      const StringRef before = text_.drop_back(rest_.size());
      try {
        if (!table_.rows.empty() || !takeHeader()) takeRow();
      } catch (const InputError& error) {
        const size_t line = 1 + before.count('\n') + before.count('\r') - before.count("\r\n");
        throw InputError(fmt::format("line {}: {}", line, error.what()));
      }
    }
    if (table_.rows.empty()) throw InputError("it has no sizes: a line of names must be followed by lines of numbers");
    for (const Column& column : columns_)
      if (column.size.empty() && !column.heading.empty() && column.wholeCount * 2 > table_.rows.size())
        leaveAside(column.heading);
    return std::move(table_);
  }

private:
  struct Column {
    std::string heading;
    /// Empty for a column that is left aside.
    std::string size;
    size_t wholeCount = 0;
  };

  std::string sizeNamed(const std::string& heading) const {
    if (sizes_.empty()) return isSymbolName(heading) ? heading : "";
    if (llvm::is_contained(sizes_, heading)) return heading;
    auto matches = [&](const std::string& size) { return lettersOf(size) == lettersOf(heading); };
    if (llvm::count_if(sizes_, matches) > 1)
      throw InputError(fmt::format("'{}' is ambiguous: write it as one of {}", heading, llvm::join(sizes_, ", ")));
    const auto found = llvm::find_if(sizes_, matches);
    return found == sizes_.end() ? "" : *found;
  }

  /// The header is the line above the rows, and the separator the one, with which most sizes are named.
  bool takeHeader() {
    const StringRef start = rest_;
    for (const char separator : {',', ';', '|', '\t', ' '}) {
      StringRef rest = start;
      const Cells cells = takeRecord(rest, separator).value_or(Cells());
      auto isNoHeading = [&](const Cell& cell) {
        return looksWhole(cell.text) || (separator == ' ' && cell.text.find_first_of(",;|") != std::string::npos);
      };
      if (llvm::any_of(cells, isNoHeading)) continue;
      SizeTable table{{}, {}};
      std::vector<Column> columns;
      for (const Cell& cell : cells) columns.push_back({cell.text, sizeNamed(cell.text)});
      for (const Column& column : columns)
        if (!column.size.empty()) analysis::addSizeName(table, column.size);
      const bool isTaken = rest_.size() != start.size();
      if (table.names.empty() || table.names.size() < table_.names.size() + (isTaken ? 1 : 0)) continue;
      table_ = std::move(table);
      columns_ = std::move(columns);
      // Where there are only sizes, rows may be aligned with any number of tabs and spaces.
      separator_ = separator == '\t' && columns_.size() == table_.names.size() ? ' ' : separator;
      rest_ = rest;
    }
    return rest_.size() != start.size();
  }

  void takeRow() {
    const std::optional<Cells> record = takeRecord(rest_, separator_);
    if (!record) throw InputError("a quote is not closed");
    Cells cells = *record;
    // A table in Markdown has a rule under its header.
    auto isBlank = [&](const Cell& cell) { return StringRef(cell.text).trim(separator_ == '|' ? "-:" : "").empty(); };
    if (llvm::all_of(cells, isBlank)) return;
    if (columns_.empty()) return passTitle(cells);
    if (separator_ == ',') refuseThousands(cells);
    while (cells.size() > columns_.size() && cells.back().text.empty()) cells.pop_back();
    auto isSize = [](const Column& column) { return !column.size.empty(); };
    if (cells.size() > columns_.size() ||
        (cells.size() < columns_.size() &&
         (separator_ == ' ' || llvm::any_of(llvm::drop_begin(columns_, cells.size()), isSize))))
      throw InputError(fmt::format("it has {} cells, but the header has {}", cells.size(), columns_.size()));
    std::vector<int64_t>& row = table_.rows.emplace_back();
    for (size_t i = 0; i < cells.size(); ++i) {
      if (isSize(columns_[i])) row.push_back(analysis::sizeIn(cells[i].text));
      columns_[i].wholeCount += looksWhole(cells[i].text) ? 1 : 0;
    }
    analysis::checkRowCount(table_.rows.size());
  }

  void passTitle(const Cells& cells) const {
    auto isNumbers = [](const Cell& cell) {
      return llvm::any_of(cell.text, llvm::isDigit) && StringRef(cell.text).trim("0123456789.,;|\"").empty();
    };
    if (!llvm::all_of(cells, isNumbers) && !rest_.trim().empty()) return;
    throw InputError(fmt::format("no line above it names the sizes, {}",
                                 sizes_.empty() ? "such as batch,seq" : "which are " + llvm::join(sizes_, ", ")));
  }

  /// The rest of `2,048` lands in the next cell, which may be one that is left aside.
  void refuseThousands(const Cells& cells) const {
    for (size_t i = 1; i < std::min(cells.size(), columns_.size() + 1); ++i) {
      const Cell &lead = cells[i - 1], &next = cells[i];
      if (columns_[i - 1].size.empty() || lead.isQuoted || next.isQuoted) continue;
      if (!isDigits(lead.text) || !isDigits(next.text) || lead.text.size() > 3 || next.text.size() != 3) continue;
      const bool isLeftAside = i < columns_.size() && columns_[i].size.empty();
      if (next.text[0] == '0' || (isLeftAside && cells.size() > columns_.size()))
        throw InputError(
            fmt::format("'{0},{1}' is ambiguous, since a comma separates cells: write {0}{1} for one size, "
                        "or put {1} in quotes",
                        lead.text, next.text));
    }
  }

  /// Whole numbers under such a heading were meant for a size, and the sweep would be of other points without them.
  void leaveAside(const std::string& heading) {
    auto isMeantFor = [&](StringRef size) {
      auto givesIt = [&](const std::string& name) { return resembles(name, size); };
      return resembles(heading, size) && llvm::none_of(table_.names, givesIt);
    };
    for (const std::string& size : sizes_)
      if (!llvm::is_contained(table_.names, size) && resembles(heading, size))
        throw InputError(
            fmt::format("the column '{}' may be meant for the size {}: name it so, or remove it", heading, size));
    for (const StringRef usual : {"batch", "seq", "height", "width"})
      if (sizes_.empty() || isMeantFor(usual))
        throw InputError(fmt::format("the column '{}' is no free size of the inputs: give a size that name, or remove "
                                     "the column",
                                     heading));
    table_.unusedColumns.push_back(heading);
  }

  StringRef text_, rest_;
  std::span<const std::string> sizes_;
  char separator_ = ' ';
  std::vector<Column> columns_;
  SizeTable table_{{}, {}};
};

}  // namespace

SizeTable parseSizeTable(std::string_view text, std::span<const std::string> sizes) {
  std::string buffer;
  const StringRef decoded = decodeText(text, buffer);
  if (decoded.contains('\0')) throw InputError("it is not text: save it as CSV in UTF-8");
  return SizeListReader(decoded, sizes).read();
}

}  // namespace metatrace
