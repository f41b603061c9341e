#pragma once

#include "metatrace/ops/arg.h"

#include <functional>

namespace metatrace {

/// An absent optional tensor is null.
using TensorList = InlineVector<const MetaTensor*, 4>;

/// An argument as it is written in C++: a tensor, a traced value, a number, a formula, a string, an enumerator, an
/// optional or a `list`. A null tensor is None.
class Operand {
public:
  Operand(std::nullopt_t) {}
  Operand(MetaTensor tensor) : tensor_(std::move(tensor)) {}
  Operand(const MetaTensor* tensor) : tensor_(tensor ? *tensor : MetaTensor()) {}
  template <std::integral Int>
  Operand(Int value) : arg_(Arg::ofScalar(std::conditional_t<std::same_as<Int, bool>, SymBool, SymInt>(value))) {}
  Operand(double value) : arg_(SymFloat(value)) {}
  Operand(const char* text) : Operand(std::string(text)) {}
  Operand(std::string text) : arg_(std::string_view()), text_(std::move(text)) {}
  template <class T>
  requires(!std::is_arithmetic_v<T> && !std::is_pointer_v<T> && std::is_constructible_v<Arg, T>) Operand(T value)
      : arg_(value) {}
  template <class T>
  Operand(const std::optional<T>& value) : Operand(value ? Operand(*value) : Operand(std::nullopt)) {}
  Operand(const Dims& items);
  Operand(const Ints& items);
  Operand(const TensorList& items);
  Operand(const std::vector<MetaTensor>& items);

  friend Operand list(std::vector<Operand> items);
  /// Passes an argument by name.
  friend Operand named(std::string name, Operand value);

  /// Empty for a positional argument.
  std::string_view name() const { return name_; }
  /// Lists and strings go into the arena, and a tensor points into this operand. `convert` sees every other item.
  Arg toArg(ArgArena& arena, const std::function<Arg(const Arg&)>& convert = nullptr) const;

private:
  Arg arg_;
  std::string name_, text_;
  std::vector<Operand> items_;
  MetaTensor tensor_;
};

Operand list(std::vector<Operand> items);
Operand named(std::string name, Operand value);

}  // namespace metatrace
