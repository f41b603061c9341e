#include "little_endian.h"
#include "metatrace/formats/pickle.h"
#include "pickle/opcodes.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/SwapByteOrder.h>

#include <bit>

namespace metatrace::pickle {
namespace {

/// The calls that rebuild a tensor at the deepest level take a few more.
constexpr int kDeepestWritten = kDeepestNesting + 16;

/// Strings and globals are memoised by their text, so equal values give equal bytes wherever they came from.
class Pickler {
public:
  explicit Pickler(const std::function<Value(Value)>& substitute) : substitute_(substitute) {}

  std::string run(Value root) && {
    emit(Opcode::Proto, uint8_t{2});
    value(root, 0);
    emit(Opcode::Stop);
    return std::move(bytes_);
  }

private:
  template <class... Numbers>
  void emit(Opcode opcode, Numbers... numbers) {
    appendLittleEndian(bytes_, static_cast<uint8_t>(opcode), numbers...);
  }
  void emitIndex(Opcode shortForm, Opcode longForm, uint32_t index) {
    index <= UINT8_MAX ? emit(shortForm, static_cast<uint8_t>(index)) : emit(longForm, index);
  }
  uint32_t memoise() {
    emitIndex(Opcode::BinPut, Opcode::LongBinPut, memoised_);
    return memoised_++;
  }
  template <class Table, class Key>
  bool recalled(const Table& table, const Key& key) {
    const auto found = table.find(key);
    if (found != table.end()) emitIndex(Opcode::BinGet, Opcode::LongBinGet, found->second);
    return found != table.end();
  }

  void integer(int64_t number) {
    if (number >= 0 && number <= UINT8_MAX) return emit(Opcode::BinInt1, static_cast<uint8_t>(number));
    if (number >= 0 && number <= UINT16_MAX) return emit(Opcode::BinInt2, static_cast<uint16_t>(number));
    if (number == static_cast<int32_t>(number)) return emit(Opcode::BinInt, static_cast<int32_t>(number));
    emit(Opcode::Long1, uint8_t{sizeof(number)}, number);
  }

  uint32_t string(std::string_view text) {
    if (recalled(strings_, text)) return strings_[text];
    emit(Opcode::BinUnicode, static_cast<uint32_t>(text.size()));
    bytes_ += text;
    return strings_[text] = memoise();
  }

  void global(std::string_view module, std::string_view name) {
    const std::string lines = fmt::format("{}\n{}\n", module, name);
    if (llvm::count(lines, '\n') != 2) throw InputError("the name of a pickled class holds a line break");
    if (recalled(globals_, lines)) return;
    emit(Opcode::Global);
    bytes_ += lines;
    globals_[lines] = memoise();
  }

  /// Protocol 2 has no dotted names: `Outer.Inner` is `getattr(Outer, "Inner")`.
  void nestedGlobal(std::string_view module, llvm::StringRef name) {
    llvm::SmallVector<llvm::StringRef, 2> parts;
    name.split(parts, '.');
    for (size_t i = 1; i < parts.size(); ++i) global("__builtin__", "getattr");
    global(module, parts[0]);
    for (size_t i = 1; i < parts.size(); ++i) {
      string(parts[i]);
      emit(Opcode::Tuple2);
      emit(Opcode::Reduce);
    }
  }

  /// Protocol 2 has no bytes: they are a string of the same code points, to be encoded.
  void rawBytes(std::string_view raw) {
    std::string text;
    for (const uint8_t byte : raw)
      byte < 0x80 ? appendLittleEndian(text, byte)
                  : appendLittleEndian<uint8_t, uint8_t>(text, 0xC0 | byte >> 6, 0x80 | (byte & 0x3F));
    global("_codecs", "encode");
    string(text);
    string("latin1");
    emit(Opcode::Tuple2);
    emit(Opcode::Reduce);
  }

  void items(Value container, Opcode closing, int depth) {
    if (container.items().empty()) return;
    emit(Opcode::Mark);
    for (const Value item : container.items()) value(item, depth + 1);
    emit(closing);
  }

  void value(Value given, int depth) {
    if (depth > kDeepestWritten) throw InputError(fmt::format("a value is nested more than {} deep", kDeepestNesting));
    if (given.is(Kind::None)) return emit(Opcode::None);
    if (given.is(Kind::Bool)) return emit(given.isTrue() ? Opcode::NewTrue : Opcode::NewFalse);
    if (const std::optional<int64_t> number = given.integer()) return integer(*number);
    if (given.is(Kind::Float))
      return emit(Opcode::BinFloat, llvm::sys::getSwappedBytes(std::bit_cast<uint64_t>(given.real())));
    if (given.is(Kind::Tuple) && given.items().empty()) return emit(Opcode::EmptyTuple);
    if (recalled(objects_, given.identity())) return;
    const bool mayChange = substitute_ && (given.isObject() || given.is(Kind::Persistent));
    compound(mayChange ? substitute_(given) : given, given.identity(), depth);
  }

  /// What can be part of a cycle is memoised before it is filled.
  void compound(Value given, uintptr_t identity, int depth) {
    auto remember = [&] { objects_[identity] = memoise(); };
    switch (given.kind()) {
    case Kind::String: objects_[identity] = string(given.text()); return;
    case Kind::Global: return nestedGlobal(given[0].text(), given[1].text());
    case Kind::BigInt:
      given.text().size() <= UINT8_MAX ? emit(Opcode::Long1, static_cast<uint8_t>(given.text().size()))
                                       : emit(Opcode::Long4, static_cast<uint32_t>(given.text().size()));
      bytes_ += given.text();
      return remember();
    case Kind::Bytes: rawBytes(given.text()); return remember();
    case Kind::Tuple: items(given, Opcode::Tuple, depth); return remember();
    case Kind::List:
    case Kind::Dict:
      emit(given.is(Kind::List) ? Opcode::EmptyList : Opcode::EmptyDict);
      remember();
      return items(given, given.is(Kind::List) ? Opcode::Appends : Opcode::SetItems, depth);
    case Kind::Set:
      global("__builtin__", "set");
      emit(Opcode::EmptyList);
      items(given, Opcode::Appends, depth);
      emit(Opcode::Tuple1);
      emit(Opcode::Reduce);
      return remember();
    case Kind::Persistent: value(given[0], depth + 1); return emit(Opcode::BinPersId);
    default:
      value(given.callee(), depth + 1);
      value(given.arguments(), depth + 1);
      emit(given.is(Kind::Call) ? Opcode::Reduce : Opcode::NewObj);
      remember();
      items(given.appended(), Opcode::Appends, depth);
      items(given.assigned(), Opcode::SetItems, depth);
      if (given.state().is(Kind::None)) return;
      value(given.state(), depth + 1);
      emit(Opcode::Build);
    }
  }

  const std::function<Value(Value)>& substitute_;
  std::string bytes_;
  uint32_t memoised_ = 0;
  llvm::DenseMap<uintptr_t, uint32_t> objects_;
  llvm::StringMap<uint32_t> strings_;
  llvm::StringMap<uint32_t> globals_;
};

}  // namespace

std::string write(Value root, const std::function<Value(Value)>& substitute) { return Pickler(substitute).run(root); }

}  // namespace metatrace::pickle
