#include "little_endian.h"
#include "metatrace/formats/pickle.h"
#include "metatrace/support/interruption.h"
#include "pickle/opcodes.h"

#include <fmt/core.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/Endian.h>

#include <bit>

namespace metatrace::pickle {
namespace {

/// Python's stack machine, without its calls. It does not recurse, so depth costs nothing here.
class Machine {
public:
  Machine(std::string_view bytes, Arena& arena) : start_(bytes.data()), rest_(bytes), arena_(arena) {}

  Loaded run() {
    for (Opcode opcode; (opcode = number<Opcode>()) != Opcode::Stop;) {
      checkInterruption();
      step(opcode);
    }
    return {pop(), position(), std::move(persistentIds_)};
  }

private:
  [[gnu::always_inline]] void step(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
    case Proto: return checkProtocol(number<uint8_t>());
    case Frame: take(sizeof(uint64_t)); return;
    case Mark: return marks_.push_back(std::exchange(floor_, stack_.size()));
    case Pop: return stack_.size() == floor_ ? dropMarked() : void(pop());
    case PopMark: return dropMarked();
    case Dup: return push(top());
    case None: return push({});
    case NewTrue: return push(Value::ofBool(true));
    case NewFalse: return push(Value::ofBool(false));
    case Int: return pushDecimal(takeLine());
    case BinInt: return push(arena_.integer(number<int32_t>()));
    case BinInt1: return push(arena_.integer(number<uint8_t>()));
    case BinInt2: return push(arena_.integer(number<uint16_t>()));
    case Long1: return pushLong(take(number<uint8_t>()));
    case Long4: return pushLong(take(number<uint32_t>()));
    case BinFloat: return push(arena_.real(std::bit_cast<double>(llvm::support::endian::read64be(take(8).data()))));
    case ShortBinString:
    case ShortBinUnicode: return pushText<uint8_t>(Kind::String);
    case BinString:
    case BinUnicode: return pushText<uint32_t>(Kind::String);
    case BinUnicode8: return pushText<uint64_t>(Kind::String);
    case ShortBinBytes: return pushText<uint8_t>(Kind::Bytes);
    case BinBytes: return pushText<uint32_t>(Kind::Bytes);
    case BinBytes8: return pushText<uint64_t>(Kind::Bytes);
    case ByteArray8: pushText<uint64_t>(Kind::Bytes); return callBuiltin("bytearray");
    case EmptyTuple: return push(emptyTuple_);
    case Tuple1: return gather(Kind::Tuple, 1);
    case Tuple2: return gather(Kind::Tuple, 2);
    case Tuple3: return gather(Kind::Tuple, 3);
    case Tuple: return gather(Kind::Tuple, endMark());
    case FrozenSet: gather(Kind::List, endMark()); return callBuiltin("frozenset");
    case EmptyList: return gather(Kind::List, 0);
    case EmptyDict: return gather(Kind::Dict, 0);
    case EmptySet: return gather(Kind::Set, 0);
    case Append: return extend(Kind::List, 1);
    case Appends: return extend(Kind::List, endMark());
    case SetItem: return extend(Kind::Dict, 2);
    case SetItems: return extend(Kind::Dict, endMark());
    case AddItems: return extend(Kind::Set, endMark());
    case Global:
      push(arena_.borrowed(Kind::String, takeLine()));
      push(arena_.borrowed(Kind::String, takeLine()));
      return gather(Kind::Global, 2);
    case StackGlobal:
      gather(Kind::Global, 2);
      return require(top()[0].is(Kind::String) && top()[1].is(Kind::String), "a global's name is no string");
    case Reduce: return makeObject(Kind::Call);
    case NewObj: return makeObject(Kind::Instance);
    case Obj: return makeOldStyleObject(endMark());
    case NewObjEx:
      gather(Kind::Tuple, 3);
      return push(arena_.object(Kind::Call, arena_.global("copyreg", "__newobj_ex__"), pop()));
    case Build: {
      const Value state = pop();
      return arena_.setState(top(), state);
    }
    case BinPersId: persistentIds_.push_back(top()); return gather(Kind::Persistent, 1);
    case Memoize: return memo_.push_back(top());
    case BinPut: return remember(number<uint8_t>());
    case LongBinPut: return remember(number<uint32_t>());
    case BinGet: return recall(number<uint8_t>());
    case LongBinGet: return recall(number<uint32_t>());
    default: fail(fmt::format("{:#04x} is no known opcode of protocols 2 to 5", static_cast<int>(opcode)));
    }
  }

  size_t position() const { return rest_.data() - start_; }

  [[noreturn]] void fail(std::string_view problem) const {
    throw InputError(fmt::format("the pickle is damaged before its byte {}: {}", position(), problem));
  }
  void require(bool holds, const char* problem) const {
    if (!holds) fail(problem);
  }
  static void checkProtocol(int protocol) {
    if (protocol > 5) throw InputError(fmt::format("its pickle has protocol {}, and the newest known is 5", protocol));
  }
  [[noreturn]] static void failAtEnd() { throw CutShort("the pickle is cut short"); }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) failAtEnd();
    const std::string_view taken(rest_.data(), count);
    rest_.remove_prefix(count);
    return taken;
  }
  template <class T>
  T number() {
    return readLittleEndian<T>(take(sizeof(T)).data());
  }

  void push(Value value) { stack_.push_back(value); }
  std::span<const Value> last(size_t count) const {
    require(stack_.size() - floor_ >= count, "it takes more values than there are");
    return {stack_.end() - count, count};
  }
  Value top() const { return last(1)[0]; }
  Value pop() {
    last(1);
    return stack_.pop_back_val();
  }
  /// Returns how many values follow the mark.
  size_t endMark() {
    require(!marks_.empty(), "it looks for a mark that is not there");
    return stack_.size() - std::exchange(floor_, marks_.pop_back_val());
  }
  void dropMarked() { stack_.pop_back_n(endMark()); }

  template <class Length>
  void pushText(Kind kind) {
    push(arena_.borrowed(kind, take(number<Length>())));
  }
  std::string_view takeLine() {
    const std::string_view line = take(rest_.find('\n'));
    take(1);
    return line;
  }
  /// Python 2 writes an `int` of more than 32 bits so in any protocol.
  void pushDecimal(llvm::StringRef digits) {
    int64_t value = 0;
    require(!digits.getAsInteger(10, value), "an integer has no digits, or too many");
    push(digits == "00" || digits == "01" ? Value::ofBool(value == 1) : arena_.integer(value));
  }
  void pushLong(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return push(arena_.borrowed(Kind::BigInt, bytes));
    int64_t value = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    for (size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[i]);
    push(arena_.integer(value));
  }
  void gather(Kind kind, size_t count) {
    const Value value = arena_.container(kind, last(count));
    stack_.pop_back_n(count);
    push(value);
  }
  void extend(Kind kind, size_t count) {
    arena_.extend(last(count + 1)[0], kind, last(count));
    stack_.pop_back_n(count);
  }
  void makeObject(Kind kind) {
    const Value arguments = pop();
    require(arguments.is(Kind::Tuple), "a call's arguments are no tuple");
    push(arena_.object(kind, pop(), arguments));
  }
  /// Python 2's, from a class and its arguments. Without any, `__init__` is not called.
  void makeOldStyleObject(size_t count) {
    require(count > 0, "an object has no class");
    gather(Kind::Tuple, count - 1);
    makeObject(count > 1 ? Kind::Call : Kind::Instance);
  }
  /// These types are written as protocol 2 writes them.
  void callBuiltin(std::string_view name) { push(arena_.call("__builtin__", name, {pop()})); }

  void remember(size_t index) {
    require(index <= std::max<size_t>(position(), UINT8_MAX), "it numbers more values than it has");
    if (index >= memo_.size()) memo_.resize(index + 1, unset_);
    memo_[index] = top();
  }
  void recall(size_t index) {
    require(index < memo_.size() && memo_[index].identity() != unset_.identity(), "it refers to an unknown value");
    push(memo_[index]);
  }

  const char* start_;
  std::string_view rest_;
  Arena& arena_;
  const Value emptyTuple_ = arena_.tuple({});
  const Value unset_ = arena_.tuple({});
  llvm::SmallVector<Value, 64> stack_;
  /// Where the values after the latest mark start, and the same for each mark before it.
  size_t floor_ = 0;
  llvm::SmallVector<size_t, 16> marks_;
  llvm::SmallVector<Value, 32> memo_;
  std::vector<Value> persistentIds_;
};

}  // namespace

Loaded read(std::string_view bytes, Arena& arena) { return Machine(bytes.substr(0, kLargestPickle), arena).run(); }

}  // namespace metatrace::pickle
