#pragma once

#include "json_fields.h"
#include "metatrace/graph/graph.h"

namespace metatrace {

/// Reads formulas, tensors and arguments in the encoding of `docs/formats.md`. Each format that holds them says what
/// its names mean, and adds its own kinds of argument. Whatever is malformed throws InputError.
class ValueReader {
public:
  /// Lists and strings are kept in the arena.
  explicit ValueReader(ArgArena& arena) : arena_(arena) {}
  ValueReader(const ValueReader&) = delete;
  ValueReader& operator=(const ValueReader&) = delete;
  virtual ~ValueReader() = default;

  SymScalar formula(std::string_view text);
  /// An integer or a formula that is not negative.
  SymInt size(json::Element json, std::string_view what);
  /// Reads the fields that do not concern the storage. The caller checks for unknown ones.
  TensorRecord tensorRecord(json::Object json);
  Arg argument(json::Element json);
  std::span<const Arg> arguments(json::Array json);

protected:
  virtual SymScalar resolve(std::string_view name) = 0;
  /// False if the size is negative.
  virtual bool admitSize(SymInt size) = 0;
  /// An argument of the form `{tag: value}`. This one reads the literals other than a tensor.
  virtual Arg tagged(std::string_view tag, json::Element value);
  /// These take only what we write ourselves.
  virtual int64_t integerSize(json::Element json, std::string_view what);
  virtual DType dtypeNamed(std::string_view name);
  virtual Device deviceNamed(std::string_view name);

private:
  Dims dims(json::Array json, std::string_view what);

  ArgArena& arena_;
};

/// The float that a string stands for: `inf`, `-inf` or `nan`. Empty for any other.
std::optional<double> parseNonFinite(std::string_view text);

}  // namespace metatrace
