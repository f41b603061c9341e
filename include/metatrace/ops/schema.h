#pragma once

#include "metatrace/ops/arg.h"

namespace metatrace {

struct Parameter {
  enum class Type : uint8_t { Tensor, Int, Float, Bool, Scalar, String, DType, Device, Layout, MemoryFormat, Any };

  std::string_view name;
  /// As the schema spells it: `Tensor(a!)`, `SymInt[2]?`.
  std::string_view spelling;
  std::optional<Arg> defaultValue;
  Type type = Type::Any;
  bool isOptional = false;
  bool isList = false;
  bool hasOptionalItems = false;
  bool isKeywordOnly = false;
  /// The operator writes to it.
  bool isMutated = false;
  /// In `int[2]`, how many times a lone integer is repeated. 0 if no length is given.
  uint8_t listLength = 0;
  /// The letter in `Tensor(a)`, or 0. A result may share the storage of a parameter that has its letter.
  char aliasSet = 0;

  /// An `out=` tensor, which the operator writes and does not read.
  bool isDestination() const { return isKeywordOnly && isMutated; }
  /// A reference to a graph's value is accepted for any type, and checked when the rule reads it.
  bool accepts(const Arg& arg) const;
};

struct NamedArg {
  /// Empty for a positional argument.
  std::string_view name;
  Arg value;
};

/// An operator's typed signature, in PyTorch's notation: `(Tensor self, int dim=0, *, ScalarType? dtype=None) ->
/// Tensor`.
class Schema {
public:
  /// Its names point into `text`, and its default lists into `arena`. Throws InputError if the text is malformed.
  Schema(std::string_view text, ArgArena& arena);

  std::string_view text() const { return text_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  /// What follows the arrow.
  std::string_view returns() const { return returns_; }
  bool returnsNothing() const { return returns_ == "()"; }
  /// That part, parsed on each call. Throws InputError if it is malformed.
  std::vector<Parameter> results() const;
  std::optional<size_t> find(std::string_view name) const;

  /// Puts arguments in the order of the parameters, with defaults for those left out. `bound` has one place for each
  /// parameter. Throws InputError for an argument that is missing, unknown, repeated or of the wrong type.
  void bind(std::span<const NamedArg> given, std::span<Arg> bound) const;

private:
  std::string_view text_, returns_;
  std::vector<Parameter> parameters_;
};

}  // namespace metatrace
