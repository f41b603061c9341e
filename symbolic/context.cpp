#include "context.h"

#include "metatrace/symbolic/parser.h"

#include <atomic>
#include <map>
#include <mutex>

namespace metatrace::detail {
namespace {

uint32_t hashOf(Kind kind, int64_t value, llvm::ArrayRef<Operand> operands) {
  uint64_t hash = static_cast<uint64_t>(kind) + 1;
  auto mix = [&](uint64_t word) { hash = (std::rotl(hash, 23) ^ word) * 0x9E3779B97F4A7C15U; };
  mix(value);
  for (const Operand& operand : operands) {
    mix(operand.number);
    mix(operand.node ? operand.node->id : 0);
  }
  return hash >> 32;
}

}  // namespace

uint64_t box(int64_t value) {
  static std::mutex mutex;
  static auto& boxes = *new std::map<int64_t, Node>;  // Handles stay valid until the process ends.
  const std::scoped_lock lock(mutex);
  auto [entry, isNew] = boxes.try_emplace(value);
  if (isNew) entry->second.value = value;
  return reinterpret_cast<uintptr_t>(&entry->second) | 1;
}

std::optional<int64_t> unbox(const Node* node) {
  return node->kind == Kind::Constant ? std::optional(node->value) : std::nullopt;
}

int64_t narrow(Wide value) {
  if (!fits(value)) throw ShapeError("a size overflows 64 bits");
  return static_cast<int64_t>(value);
}

void throwMixedEnvironments() { throw InputError("a formula mixes symbols of two shape environments"); }

const Node* Context::intern(Kind kind, int64_t value, llvm::ArrayRef<Operand> operands) {
  if (size_t{2} * nodeCount_ >= table_.size()) growTable();
  const uint32_t hash = hashOf(kind, value, operands);
  const size_t mask = table_.size() - 1;
  size_t slot = hash & mask;
  for (; const Node* found = table_[slot]; slot = (slot + 1) & mask)
    if (found->hash == hash && found->kind == kind && found->value == value && found->operands() == operands)
      return found;

  unsigned depth = 0;
  bool dependsOnData = kind == Kind::Symbol && symbols[value].isUnbacked;
  for (const Operand& operand : operands) {
    if (!operand.node) continue;
    if (operand.node->context != this) throwMixedEnvironments();
    depth = std::max(depth, operand.node->depth + 1U);
    dependsOnData |= operand.node->dependsOnData;
  }
  if (depth > kDeepestFormula) throw Unsupported("a formula is nested more than 1,000 deep");
  if (operands.size() > kLongFormula && (longTerms_ += operands.size()) > kMostLongTerms)
    throw Unsupported("the long formulas have more than 10,000,000 terms in all");

  auto* node = new (arena_.Allocate(sizeof(Node) + operands.size() * sizeof(Operand), alignof(Node))) Node;
  node->context = this;
  node->value = value;
  node->id = ++nodeCount_;
  node->hash = hash;
  node->count = operands.size();
  node->depth = depth;
  node->kind = kind;
  node->dependsOnData = dependsOnData;
  std::uninitialized_copy(operands.begin(), operands.end(), reinterpret_cast<Operand*>(node + 1));
  return table_[slot] = node;
}

void Context::growTable() {
  if (memos_.empty()) memos_.resize(size_t{1} << kMemoBits);
  std::vector<const Node*> larger(std::max<size_t>(256, 4 * table_.size()));
  for (const Node* node : table_) {
    if (!node) continue;
    size_t slot = node->hash & (larger.size() - 1);
    while (larger[slot]) slot = (slot + 1) & (larger.size() - 1);
    larger[slot] = node;
  }
  table_ = std::move(larger);
}

SymInt Context::declare(Symbol symbol, uint64_t identity) {
  static std::atomic<uint64_t> lastIdentity = 0;
  if (!isSymbolName(symbol.name))
    throw InputError("'" + symbol.name + "' cannot name a size: use letters, digits and '_', and no Python keyword");
  if (symbol.range.min && symbol.range.max && *symbol.range.min > *symbol.range.max)
    throw InputError("the range of " + symbol.name + " is empty");
  if (symbols.size() == ShapeEnv::kMostSymbols) throw Unsupported("there are more than 100,000 symbols");
  const auto index = static_cast<uint32_t>(symbols.size());
  if (!symbolByName.try_emplace(symbol.name, index).second)
    throw InputError("there is already a symbol named " + symbol.name);

  revise();
  identities.push_back(identity != 0 ? identity : ++lastIdentity);
  symbolByIdentity[identities.back()] = index;
  symbols.push_back(std::move(symbol));
  return symbols.back().value = SymInt(intern(Kind::Symbol, index, {}));
}

std::string Context::unusedName(char prefix) {
  while (true) {
    std::string name = prefix + std::to_string(nextNumber_[prefix]++);
    if (symbolByName.count(name) == 0) return name;
  }
}

Learned& Context::learnAbout(const Node* node) {
  if (!scopes_.empty()) undo_.emplace_back(node, node->learned);
  ++epoch;
  revise();
  return node->learned;
}

void Context::enterScope() {
  scopes_.push_back({undo_.size(), relations.size(), symbols.size() + brokenByExample.size(), revision, epoch,
                     exampleSatisfiesFacts});
  revise();
}

void Context::leaveScope() {
  const ScopeMark mark = scopes_.back();
  scopes_.pop_back();
  exampleSatisfiesFacts = mark.exampleSatisfiesFacts;
  revision = mark.revision;
  if (symbols.size() + brokenByExample.size() != mark.lasting) revise();
  if (epoch == mark.epoch) return;  // Nothing was learned, so every proof stands.
  for (; undo_.size() > mark.undo; undo_.pop_back()) undo_.back().first->learned = undo_.back().second;
  relations.resize(mark.relations);
  firstValidEpoch = ++epoch;
}

}  // namespace metatrace::detail
