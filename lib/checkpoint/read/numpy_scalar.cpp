#include "read/numpy_scalar.h"

#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/MathExtras.h>

#include <bit>
#include <cstring>

namespace metatrace::checkpoint {

/// Protocol 2 has no bytes, and pickles them as a call that encodes a string in Latin-1.
static std::string pickledBytes(pickle::Value value) {
  if (!value.callee().isGlobal("_codecs", "encode")) return std::string(value.text());
  llvm::SmallVector<llvm::UTF16> units;
  llvm::convertUTF8ToUTF16String(value.arguments()[0].text(), units);
  return {units.begin(), units.end()};
}

std::optional<std::string> textOfNumpyScalar(pickle::Value value) {
  const pickle::Value dtype = value.arguments()[0];
  if (!value.callee()[0].text().starts_with("numpy.") || value.callee()[1].text() != "scalar" ||
      dtype.state()[1].text() == ">")
    return std::nullopt;
  const std::string_view code = dtype.arguments()[0].text();
  const std::string bytes = pickledBytes(value.arguments()[1]);
  if (code.starts_with('U')) {
    std::wstring wide(bytes.size() / sizeof(wchar_t), L'\0');
    std::memcpy(wide.data(), bytes.data(), wide.size() * sizeof(wchar_t));
    std::string text;
    return llvm::convertWideToUTF8(wide, text) ? std::optional(text) : std::nullopt;
  }
  uint64_t bits = 0;
  if (bytes.empty() || bytes.size() > sizeof(bits)) return std::nullopt;
  std::memcpy(&bits, bytes.data(), bytes.size());
  if (code.starts_with('i')) return std::to_string(llvm::SignExtend64(bits, 8 * bytes.size()));
  if (code.starts_with('u')) return std::to_string(bits);
  if (code == "b1") return bits != 0 ? "True" : "False";
  pickle::Arena arena;
  return code == "f8" ? std::optional(describe(arena.real(std::bit_cast<double>(bits)))) : std::nullopt;
}

}  // namespace metatrace::checkpoint
