#include "metatrace/formats/pickle.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/Support/Allocator.h>

#include <algorithm>
#include <bit>
#include <deque>

namespace metatrace::pickle {

Value Value::ofBool(bool truth) {
  static const Node kBools[] = {{Kind::Bool, 0, 0, {}}, {Kind::Bool, 0, 0, {}}};
  return Value(&kBools[truth ? 1 : 0]);
}

double Value::real() const { return is(Kind::Float) ? node()->real : 0; }

Value Value::field(std::string_view key) const {
  const std::span<const Value> all = is(Kind::Dict) ? items() : std::span<const Value>();
  for (size_t i = all.size(); i >= 2; i -= 2)
    if (all[i - 2].text() == key) return all[i - 1];
  return {};
}

bool Value::isGlobal(std::string_view module, std::string_view name) const {
  return is(Kind::Global) && items()[1].text() == name && items()[0].text() == module;
}

struct Arena::State {
  llvm::BumpPtrAllocatorImpl<llvm::MallocAllocator, 16384, 16384, 4> memory;
  std::deque<std::string> texts;
};

Arena::Arena() : state_(std::make_unique<State>()) {}
Arena::Arena(Arena&&) noexcept = default;
Arena& Arena::operator=(Arena&&) noexcept = default;
Arena::~Arena() = default;

Node* Arena::newNode(Kind kind, size_t items) {
  void* memory = state_->memory.Allocate(sizeof(Node) + items * sizeof(Value), alignof(Node));
  Node* node = new (memory) Node{kind, 0, static_cast<uint32_t>(items), {}};
  node->items = reinterpret_cast<Value*>(node + 1);
  return node;
}

Value Arena::integer(int64_t number) {
  Value value;
  value.bits_ = static_cast<uintptr_t>(number) << 1 | 1;
  if (value.integer() == number) return value;
  Node* node = newNode(Kind::Int, 0);
  node->integer = number;
  return Value(node);
}

Value Arena::real(double number) {
  Node* node = newNode(Kind::Float, 0);
  node->real = number;
  return Value(node);
}

Value Arena::borrowed(Kind kind, std::string_view text) {
  Node* node = newNode(kind, 0);
  node->text = text.data();
  node->size = static_cast<uint32_t>(text.size());
  return Value(node);
}

std::string_view Arena::keep(std::string bytes) { return state_->texts.emplace_back(std::move(bytes)); }

Value Arena::container(Kind kind, std::span<const Value> items) {
  Node* node = newNode(kind, items.size());
  for (size_t i = 0; i < items.size(); ++i) node->items[i] = items[i];
  return Value(node);
}

Value Arena::integers(std::span<const int64_t> numbers) {
  Node* node = newNode(Kind::Tuple, numbers.size());
  for (size_t i = 0; i < numbers.size(); ++i) node->items[i] = integer(numbers[i]);
  return Value(node);
}

Value Arena::global(std::string_view module, std::string_view name) {
  return container(Kind::Global, {string(module), string(name)});
}

/// An object has only as many parts as were set.
Value Arena::object(Kind kind, Value callee, Value arguments, Value state) {
  const Value parts[] = {callee, arguments, state};
  return container(kind, std::span(parts, kind == Kind::Call && state.is(Kind::None) ? 2 : 3));
}

Value Arena::call(std::string_view module, std::string_view name, std::initializer_list<Value> arguments) {
  return object(Kind::Call, global(module, name), tuple(arguments));
}

template <class Allocator>
static void growTo(Node& node, size_t size, Allocator& memory) {
  if (size <= node.size) return;
  if (node.room == 0 || size > size_t{1} << node.room) {
    node.room = node.size == 0 ? 0 : std::bit_width(size);
    auto* larger = memory.template Allocate<Value>(node.room == 0 ? size : size_t{1} << node.room);
    std::ranges::copy_n(node.items, node.size, larger);
    node.items = larger;
  }
  std::ranges::fill(node.items + node.size, node.items + size, Value());
  node.size = static_cast<uint32_t>(size);
}

void Arena::extend(Value target, Kind kind, std::span<const Value> items) {
  if (target.isObject() && kind != Kind::Set) {
    const size_t part = kind == Kind::Dict ? 3 : 4;
    growTo(*target.node(), part + 1, state_->memory);
    if (target[part].is(Kind::None)) target.node()->items[part] = container(kind, {});
    target = target[part];
  }
  if (!target.is(kind) || (kind == Kind::Dict && items.size() % 2 != 0))
    throw InputError("the pickle is damaged: it adds items to a value that cannot take them");
  Node& node = *target.node();
  growTo(node, node.size + items.size(), state_->memory);
  std::ranges::copy_backward(items, node.items + node.size);
}

void Arena::setState(Value object, Value state) {
  if (!object.isObject()) throw InputError("the pickle is damaged: it sets the state of a value that is no object");
  growTo(*object.node(), 3, state_->memory);
  object.node()->items[2] = state;
}

void forEachCompound(Value root, const std::function<void(Value)>& visit) {
  llvm::DenseSet<uintptr_t> seen;
  for (std::vector<Value> pending = {root}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (value.items().empty() || !seen.insert(value.identity()).second) continue;
    visit(value);
    pending.insert(pending.end(), value.items().rbegin(), value.items().rend());
  }
}

static bool isCounter(Value value) { return value.callee().isGlobal("collections", "Counter"); }
static bool isOrderedDict(Value value) { return value.callee().isGlobal("collections", "OrderedDict"); }

Value Arena::withItems(Value original, std::span<const Value> items) {
  if (!original.isObject()) return container(original.kind(), items);
  const Value arguments = isCounter(original)       ? tuple({container(Kind::Dict, items)})
                          : isOrderedDict(original) ? tuple({})
                                                    : original.arguments();
  const Value copy = object(original.kind(), original.callee(), arguments, original.state());
  if (!isCounter(original)) extend(copy, Kind::Dict, items);
  return copy;
}

static Value plainDictOf(Value value) {
  return isCounter(value) ? value.arguments()[0] : value.isObject() ? value.assigned() : value;
}

bool isDictionary(Value value) {
  return plainDictOf(value).is(Kind::Dict) || isOrderedDict(value) ||
         value.callee().isGlobal("collections", "defaultdict");
}

std::vector<Value> dictionaryItems(Value value) {
  if (const Value dict = plainDictOf(value); dict.is(Kind::Dict)) return {dict.items().begin(), dict.items().end()};
  std::vector<Value> items;
  if (const Value pairs = value.arguments()[0]; isOrderedDict(value) && pairs.is(Kind::List))  // As Python 2 wrote it.
    for (const Value pair : pairs.items()) items.insert(items.end(), {pair[0], pair[1]});
  return items;
}

}  // namespace metatrace::pickle
