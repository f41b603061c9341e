#include "metatrace/formats/pickle.h"

#include <fmt/core.h>
#include <llvm/ADT/APInt.h>
#include <llvm/ADT/StringExtras.h>

namespace metatrace::pickle {
namespace {

std::string bigIntegerText(std::string_view bytes) {
  constexpr size_t kLongest = 128;
  if (bytes.size() > kLongest) return "int(...)";
  llvm::APInt number(8 * bytes.size(), 0);
  for (size_t i = 0; i < bytes.size(); ++i) number.insertBits(static_cast<uint8_t>(bytes[i]), 8 * i, 8);
  return llvm::toString(number, 10, /*Signed=*/true);
}

/// Each level adds text, so the limit bounds the depth too.
struct Describer {
  void items(Value container, std::string_view opening, std::string_view closing) {
    text += opening;
    for (size_t i = 0; i < container.items().size() && text.size() <= limit; ++i) {
      if (i > 0) text += container.is(Kind::Dict) && i % 2 == 1 ? ": " : ", ";
      add(container[i]);
    }
    text += closing;
  }

  void add(Value value) {
    if (text.size() > limit) return;
    auto cut = [&](Value part) { return part.text().substr(0, limit); };
    switch (value.kind()) {
    case Kind::None: text += "None"; return;
    case Kind::Bool: text += value.isTrue() ? "True" : "False"; return;
    case Kind::Int: text += std::to_string(value.integer().value_or(0)); return;
    case Kind::BigInt: text += bigIntegerText(value.text()); return;
    case Kind::Float: {
      const std::string digits = fmt::format("{}", value.real());
      text += digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
      return;
    }
    case Kind::String: text += fmt::format("'{}'", cut(value)); return;
    case Kind::Bytes: text += fmt::format("bytes({})", value.text().size()); return;
    case Kind::Global: text += fmt::format("{}.{}", cut(value[0]), cut(value[1])); return;
    case Kind::Tuple: return items(value, "(", value.items().size() == 1 ? ",)" : ")");
    case Kind::List: return items(value, "[", "]");
    case Kind::Dict:
    case Kind::Set: return items(value, "{", "}");
    case Kind::Persistent: text += "storage"; return;
    case Kind::Call:
    case Kind::Instance:
      if (value.callee().is(Kind::Global)) add(value.callee());
      if (value.callee()[1].text().starts_with("_") || value.items().size() > 2)
        text += "(...)";
      else
        items(value.arguments(), "(", ")");
    }
  }

  size_t limit;
  std::string text = {};
};

}  // namespace

std::string describe(Value value, size_t limit) {
  Describer describer{limit};
  describer.add(value);
  std::string& text = describer.text;
  if (text.size() <= limit) return text;
  while (limit > 0 && (text[limit] & 0xC0) == 0x80) --limit;  // Not within a character.
  return text.substr(0, limit) + "...";
}

}  // namespace metatrace::pickle
