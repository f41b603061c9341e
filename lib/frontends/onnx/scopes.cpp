#include "onnx/scopes.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseSet.h>

namespace metatrace::onnx {

Binding Scope::find(Bytes name) const {
  for (const Scope* scope = this; scope; scope = scope->outer) {
    if (const auto found = scope->names.find(name); found != scope->names.end()) return found->second;
    for (const Scope* user = scope->user; user; user = user->outer)
      if (const auto found = user->names.find(name); found != user->names.end()) return found->second;
  }
  throw UndefinedName(fmt::format("the value {} is used, but nothing defines it", name));
}

void Scope::bind(Bytes name, Binding binding) {
  if (!names.try_emplace(name, binding).second) throw InputError(fmt::format("two values are named {}", name));
}

BlockId Blocks::begin() {
  open_.push_back({builder_.beginBlock()});
  return open_.back().id;
}

void Blocks::settleNames(const Scope& own) {
  llvm::DenseSet<llvm::StringRef> taken;
  for (const ValueId value : open_.back().madeUp) {
    const std::string_view& name = graph_.values[value].name;
    auto isAnothers = [&] {
      const auto found = own.names.find(name);
      return found != own.names.end() && found->second.depth == open_.size() - 1 && found->second.value != value;
    };
    while (isAnothers() || !taken.insert(name).second) builder_.rename(value, fmt::format("{}#{}", name, value));
  }
}

std::vector<Arg> Blocks::end(const Scope& own, std::vector<Arg> outputs) {
  settleNames(own);
  builder_.endBlock(std::move(outputs));
  std::vector<Arg> captures = std::move(open_.back().captures);
  open_.pop_back();
  return captures;
}

ValueId Blocks::newValue(Bytes name, Open* madeUpIn) {
  const ValueId value = builder_.addUnscopedValue(name);
  if (madeUpIn) madeUpIn->madeUp.push_back(value);
  return value;
}

void Blocks::bind(Scope& scope, Bytes name, Binding binding) {
  scope.bind(llvm::StringRef(graph_.values[binding.value].name).take_back(name.size()), binding);
}

Binding Blocks::addValue(Scope& scope, Bytes name) {
  const ValueId value =
      scope.prefix.empty() ? newValue(name, nullptr) : newValue(scope.prefix + std::string(name), &open_.back());
  const Binding binding{value, static_cast<uint32_t>(open_.size() - 1)};
  bind(scope, name, binding);
  return binding;
}

Binding Blocks::addInput(Scope& scope, Bytes name) {
  const Binding binding = addValue(scope, name);
  builder_.addInputTo(open_.back().id, {.value = binding.value, .isPacked = true});
  return binding;
}

Binding Blocks::addWeight(Bytes name, bool isMadeUp) {
  const ValueId value = newValue(name, isMadeUp ? &open_.front() : nullptr);
  builder_.addInputTo(kTopBlock, {.value = value, .isPacked = true});
  return {value, 0};
}

Arg Blocks::use(Binding binding) {
  if (binding.value == kNoId) return {};
  ValueId value = binding.value;
  for (size_t depth = binding.depth + 1; depth < open_.size(); ++depth) {
    Open& block = open_[depth];
    const auto [entry, isNew] = block.captured.try_emplace(value);
    if (isNew) {
      entry->second = newValue(graph_.values[value].name, &block);
      builder_.addInputTo(block.id, {entry->second});
      block.captures.push_back(Arg::ofValue(value));
    }
    value = entry->second;
  }
  return Arg::ofValue(value);
}

}  // namespace metatrace::onnx
