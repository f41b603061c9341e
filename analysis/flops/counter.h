#pragma once

// What an operator costs. A multiplication with its addition is two operations.

#include "walk.h"

#include <llvm/ADT/StringMap.h>

namespace metatrace::analysis {

class Call {
public:
  Call(const Inference& inference, const Node& node) : inference_(inference), node_(node) {}

  const Arg& arg(std::string_view name) const {
    const std::optional<size_t> position = node_.schema->find(name);
    return position ? node_.args[*position] : none_;
  }
  const MetaTensor& tensor(size_t position) const { return known(node_.args[position]); }
  const MetaTensor& tensor(std::string_view name) const { return known(arg(name)); }
  const MetaTensor& result() const { return known(node_.outputs.empty() ? none_ : node_.outputs.front()); }
  std::vector<const MetaTensor*> tensors(const Arg& list) const {
    std::vector<const MetaTensor*> items;
    for (const Arg& item : list.list()) items.push_back(&known(item));
    return items;
  }
  bool flag(const Arg& given) const { return !given.isNone() && integer(given) != 0; }
  int64_t integer(const Arg& given) const {
    const std::optional<SymScalar> scalar =
        given.kind() == Arg::Kind::Value ? inference_.values[given.value()].scalar() : given.scalar();
    if (const std::optional<int64_t> constant = scalar ? asInt(*scalar).constant() : std::nullopt) return *constant;
    throw Unsupported("an option is a formula");
  }
  const Node& node() const { return node_; }

private:
  const MetaTensor& known(const Arg& given) const {
    if (const MetaTensor* tensor = tensorOf(inference_, given)) return *tensor;
    throw Unsupported("an operand or a result is not known");
  }

  const Inference& inference_;
  const Node& node_;
  Arg none_;
};

inline SymInt productOf(const Dims& sizes, size_t first, size_t dropped = 0) {
  return product(std::span<const SymInt>(sizes).subspan(first, sizes.size() - first - dropped));
}

/// Throws Unsupported if the count cannot be known.
using Counter = SymInt (*)(const Call&);

/// Each row has a counter and the space-separated names that it serves.
inline llvm::StringMap<Counter> countersByName(std::span<const std::pair<Counter, llvm::StringRef>> rows) {
  llvm::StringMap<Counter> counters;
  for (auto [counter, names] : rows)
    for (; !names.empty(); names = names.split(' ').second) counters[names.split(' ').first] = counter;
  return counters;
}

/// Null for an operator that counts nothing.
Counter findTorchCounter(std::string_view op);
Counter findOnnxCounter(std::string_view op);

SymInt einsumFlops(const Call& call, const Arg& tensors);

}  // namespace metatrace::analysis
