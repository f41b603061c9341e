#include "metatrace/tensor/typed_text.h"

#include "metatrace/support/errors.h"
#include "metatrace/symbolic/parser.h"

#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>

namespace metatrace {
namespace {

using llvm::StringRef;

StringRef takeDigits(StringRef& text) {
  const StringRef digits = text.take_while(llvm::isDigit);
  text = text.drop_front(digits.size());
  return digits;
}

/// Takes off each `,ddd` at the start, and returns their digits.
std::string takeThousands(StringRef& text, char separator) {
  std::string digits;
  while (!text.empty() && text.front() == separator && text.drop_front().take_while(llvm::isDigit).size() == 3) {
    digits += text.substr(1, 3);
    text = text.drop_front(4);
  }
  return digits;
}

bool mayLeadThousands(StringRef digits) { return !digits.empty() && digits.size() <= 3 && digits.front() != '0'; }

void refuseAmbiguousNumber(StringRef number) {
  StringRef rest = number;
  const StringRef lead = takeDigits(rest);
  if (int32_t count = 0; rest.ltrim().equals_insensitive("k") && !lead.getAsInteger(10, count))
    throw InputError(
        fmt::format("'{}' is ambiguous: write {} or {}", number.str(), count * int64_t{1024}, count * int64_t{1000}));
  if (!mayLeadThousands(lead) || rest.find_first_of(",.") != 0) return;
  if (const std::string thousands = takeThousands(rest, rest.front()); rest.empty())
    throw InputError(
        fmt::format("'{}' is ambiguous, since '{}' may separate thousands or decimals: write plain digits, "
                    "such as {}{}",
                    number.str(), number[lead.size()], lead.str(), thousands));
}

void refuseThousandsInList(StringRef list) {
  for (StringRef rest = list; !(rest = rest.drop_until(llvm::isDigit)).empty();) {
    const char* start = rest.begin();
    const StringRef lead = takeDigits(rest);
    const bool endsName = start != list.begin() && (llvm::isAlpha(start[-1]) || start[-1] == '_') && start[-1] != 'x';
    if (endsName || !mayLeadThousands(lead) || rest.take_front(2) != ",0") continue;
    if (const std::string thousands = takeThousands(rest, ','); !thousands.empty())
      throw InputError(
          fmt::format("'{}' is ambiguous, since a comma separates sizes: write {}{} for one size, or leave "
                      "out the leading zero for several",
                      std::string_view(start, rest.begin()), lead.str(), thousands));
  }
}

/// The sizes in `2x8`, `1xseq` or `batch x seq`. An x that may belong to a name, as in `max_len`, separates nothing.
void splitAtCrosses(StringRef item, std::vector<StringRef>& sizes) {
  for (const StringRef cross : {"\u00D7", " x ", " X "}) {
    if (!item.contains(cross)) continue;
    for (const StringRef part : llvm::split(item, cross)) splitAtCrosses(part.trim(), sizes);
    return;
  }
  if (item.empty() || !llvm::isDigit(item.front())) return sizes.push_back(item);
  // No name starts with a digit. So the numbers at either end are sizes, and what is between them is one name.
  const StringRef whole = item;
  auto isNumber = [](StringRef part) { return !part.empty() && llvm::all_of(part, llvm::isDigit); };
  for (size_t at = 0; (at = item.find_first_of("xX")) != StringRef::npos && isNumber(item.take_front(at));) {
    sizes.push_back(item.take_front(at));
    item = item.drop_front(at + 1);
  }
  const size_t middle = sizes.size();
  for (size_t at = 0; (at = item.find_last_of("xX")) != StringRef::npos && isNumber(item.drop_front(at + 1));) {
    sizes.insert(sizes.begin() + middle, item.drop_front(at + 1));
    item = item.take_front(at);
  }
  if (isSymbolName(item) && item.drop_front().drop_back(item.size() > 1 ? 1 : 0).contains_insensitive('x'))
    throw InputError(fmt::format("'{}' is ambiguous, since an x in '{}' may be part of a name: separate the sizes with "
                                 "commas",
                                 whole.str(), item.str()));
  sizes.insert(sizes.begin() + middle, item);
}

}  // namespace

std::string_view decodeText(std::string_view bytes, std::string& buffer) {
  const llvm::ArrayRef<char> all(bytes.data(), bytes.size());
  buffer.clear();
  if (llvm::hasUTF16ByteOrderMark(all)) return llvm::convertUTF16ToUTF8String(all, buffer) ? buffer : bytes;
  return bytes.substr(bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

std::string_view trimTyped(std::string_view text) {
  StringRef rest = StringRef(text).trim();
  auto takeOff = [&](StringRef blank) { return rest.consume_front(blank) || rest.consume_back(blank); };
  while (takeOff("\uFEFF") || takeOff("\u00A0")) rest = rest.trim();
  return rest;
}

std::optional<int64_t> parseTypedInteger(std::string_view text) {
  StringRef rest = trimTyped(text);
  const bool isNegative = rest.consume_front("-");
  refuseAmbiguousNumber(rest);
  std::string digits = takeDigits(rest).str();
  if (digits.empty()) return std::nullopt;
  while (rest.size() > 1 && rest[0] == '_' && llvm::isDigit(rest[1])) digits += takeDigits(rest = rest.drop_front());
  StringRef decimals = rest.consume_front(".") || rest.consume_front(",") ? takeDigits(rest) : "";
  if (rest.consume_front_insensitive("e")) {
    rest.consume_front("+");
    uint8_t exponent = 0;
    // A spreadsheet writes 1024 as 1.02E+03, so decimals must reach down to the units.
    if (takeDigits(rest).getAsInteger(10, exponent) || (!decimals.empty() && decimals.size() < exponent))
      return std::nullopt;
    digits += decimals.empty() ? std::string(exponent, '0') : decimals.take_front(exponent).str();
    decimals = decimals.substr(exponent);
  }
  int64_t value = 0;
  if (!rest.empty() || !decimals.ltrim('0').empty() || StringRef(digits).getAsInteger(10, value)) return std::nullopt;
  return isNegative ? -value : value;
}

std::vector<std::string_view> splitTypedList(std::string_view text) {
  StringRef list = trimTyped(text);
  list.consume_front("torch.Size");
  for (const StringRef pair : {"()", "[]", "{}"})
    if (list.size() > 1 && list.front() == pair[0] && list.back() == pair[1])
      list = list.drop_front().drop_back().trim();
  refuseThousandsInList(list);
  std::vector<std::string_view> items;
  while (!list.empty()) {
    const auto [item, rest] = list.split(',');
    items.emplace_back(trimTyped(item));
    list = rest;
  }
  return items;
}

std::vector<std::variant<std::monostate, int64_t, std::string>> parseTypedSizes(std::string_view text) {
  std::vector<StringRef> words;
  for (const std::string_view item : splitTypedList(text)) splitAtCrosses(item, words);
  std::vector<std::variant<std::monostate, int64_t, std::string>> sizes;
  for (const std::string_view word : words) {
    if (const std::optional<int64_t> fixed = parseTypedInteger(word))
      sizes.emplace_back(*fixed);
    else if (word == "_")
      sizes.emplace_back();
    else if (isSymbolName(word))
      sizes.emplace_back(std::string(word));
    else
      throw InputError(fmt::format("'{}' in '{}' is not a 64-bit integer, a name for a size, or _", word, text));
  }
  return sizes;
}

Device parseTypedDevice(std::string_view text) {
  if (const std::optional<Device> device = parseDevice(StringRef(trimTyped(text)).lower())) return *device;
  throw InputError(fmt::format("'{}' is no device, such as cpu, cuda or cuda:0", text));
}

}  // namespace metatrace
