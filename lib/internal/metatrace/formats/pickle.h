#pragma once

// Python's pickles as data. A call or an object is recorded, with its class's name and its arguments, and never made.

#include "metatrace/formats/byte_source.h"
#include "metatrace/support/errors.h"

namespace metatrace::pickle {

/// How deep a value may be nested where it is walked.
constexpr int kDeepestNesting = 1000;
constexpr uint64_t kLargestPickle = uint64_t{1} << 31;

enum class Kind : uint8_t {
  None,
  Bool,
  Int,
  /// One beyond 63 bits, as little-endian bytes in two's complement.
  BigInt,
  Float,
  String,
  Bytes,
  /// Its items are a module and a name.
  Global,
  Tuple,
  List,
  /// Its items are keys and values in turn.
  Dict,
  Set,
  /// `callee(*arguments)`.
  Call,
  /// `callee.__new__(callee, *arguments)`.
  Instance,
  /// Its item is the id of something that is stored outside the pickle.
  Persistent,
};

struct Node;

/// One word, valid while its Arena lives. Values may form cycles. Asking one for what its kind lacks gives None or
/// nothing, so a pattern can be matched without checks on the way.
class Value {
public:
  Value() = default;
  explicit Value(const Node* node) : bits_(reinterpret_cast<uintptr_t>(node)) {}
  static Value ofBool(bool truth);

  Kind kind() const;
  bool is(Kind wanted) const { return kind() == wanted; }
  bool isObject() const { return is(Kind::Call) || is(Kind::Instance); }
  /// Equal for two references to one object.
  uintptr_t identity() const { return bits_; }

  bool isTrue() const { return bits_ == ofBool(true).bits_; }
  std::optional<int64_t> integer() const;
  double real() const;
  /// Of a string, bytes or a BigInt.
  std::string_view text() const;
  std::span<const Value> items() const;
  Value operator[](size_t index) const { return index < items().size() ? items()[index] : Value(); }
  /// In a Dict, the value of a string key.
  Value field(std::string_view key) const;
  bool isGlobal(std::string_view module, std::string_view name) const;

  Value callee() const { return part(0); }
  Value arguments() const { return part(1); }
  Value state() const { return part(2); }
  /// The Dict of what was assigned to an object's keys, and the List of what was appended to it.
  Value assigned() const { return part(3); }
  Value appended() const { return part(4); }

private:
  friend class Arena;

  Value part(size_t index) const { return isObject() ? (*this)[index] : Value(); }
  Node* node() const { return (bits_ & 1) != 0 ? nullptr : reinterpret_cast<Node*>(bits_); }

  /// 0 is None, and an odd number holds an integer.
  uintptr_t bits_ = 0;
};

struct Node {
  Kind kind;
  /// There is room for 2 to the power of this many items, or with 0 for just those that are there.
  uint8_t room = 0;
  uint32_t size = 0;
  union {
    Value* items = nullptr;
    const char* text;
    double real;
    int64_t integer;
  };
};

inline Kind Value::kind() const { return node() ? node()->kind : bits_ == 0 ? Kind::None : Kind::Int; }

inline std::optional<int64_t> Value::integer() const {
  if (!is(Kind::Int)) return std::nullopt;
  return node() ? node()->integer : static_cast<int64_t>(bits_) >> 1;
}

inline std::string_view Value::text() const {
  const bool hasText = is(Kind::String) || is(Kind::Bytes) || is(Kind::BigInt);
  return hasText ? std::string_view(node()->text, node()->size) : std::string_view();
}

inline std::span<const Value> Value::items() const {
  return kind() >= Kind::Global ? std::span<const Value>(node()->items, node()->size) : std::span<const Value>();
}

/// Makes and owns values, which may refer to those of other arenas.
class Arena {
public:
  Arena();
  Arena(Arena&&) noexcept;
  Arena& operator=(Arena&&) noexcept;
  ~Arena();

  Value integer(int64_t number);
  Value real(double number);
  Value string(std::string_view text) { return borrowed(Kind::String, keep(std::string(text))); }
  /// The text is not copied.
  Value borrowed(Kind kind, std::string_view text);
  std::string_view keep(std::string bytes);
  Value container(Kind kind, std::span<const Value> items);
  Value container(Kind kind, std::initializer_list<Value> items) { return container(kind, std::span(items)); }
  Value tuple(std::initializer_list<Value> items) { return container(Kind::Tuple, items); }
  Value integers(std::span<const int64_t> numbers);
  Value global(std::string_view module, std::string_view name);
  Value object(Kind kind, Value callee, Value arguments, Value state = {});
  Value call(std::string_view module, std::string_view name, std::initializer_list<Value> arguments);

  /// Adds to a List, a Dict or a Set, or to what was appended or assigned to an object, as `kind` says.
  void extend(Value target, Kind kind, std::span<const Value> items);
  void setState(Value object, Value state);
  /// A List or a dictionary like `original`, with other items.
  Value withItems(Value original, std::span<const Value> items);

private:
  struct State;

  Node* newNode(Kind kind, size_t items);

  std::unique_ptr<State> state_;
};

/// The bytes end before the pickle does.
class CutShort : public InputError {
public:
  using InputError::InputError;
};

struct Loaded {
  Value root;
  size_t length = 0;
  std::vector<Value> persistentIds = {};
};

/// Reads the pickle, of protocol 2 to 5, that `bytes` starts with. The values point into them. Throws InputError.
Loaded read(std::string_view bytes, Arena& arena);

/// Protocol 2, which PyTorch's safe loader needs. `substitute` may give another value for an object or a persistent id.
/// Throws InputError if the nesting is too deep.
std::string write(Value root, const std::function<Value(Value)>& substitute = nullptr);

/// Visits each value that has items and can be reached from `root`, once, and after one that holds it.
void forEachCompound(Value root, const std::function<void(Value)>& visit);

/// Whether it is a dict or one of its subclasses.
bool isDictionary(Value value);
/// Keys and values in turn. Empty for what is no dictionary.
std::vector<Value> dictionaryItems(Value value);

/// As Python would print it, and cut after about `limit` bytes.
std::string describe(Value value, size_t limit = 60);

}  // namespace metatrace::pickle
