#pragma once

#include "metatrace/ops/arg.h"

namespace metatrace {

/// In place of an index.
constexpr uint32_t kNoId = UINT32_MAX;

/// What is known about one value.
struct Inferred {
  enum class Status : uint8_t {
    /// Its subgraph never runs, or its operator has no rule.
    NotReached,
    Exact,
    /// Taken from the frontend's record. Its strides may be wrong, and its sharing is not known.
    Recorded,
    Unknown,
  };

  Result result = {};
  Status status = Status::NotReached;
  /// For a value that is not exact, an index into `Inference::gaps`.
  uint32_t gap = kNoId;
  /// For an unknown value, if it is a tensor of which only the rank and the sizes are unknown.
  std::optional<DType> unrankedDType = std::nullopt;

  bool isKnown() const { return status == Status::Exact || status == Status::Recorded; }
  /// Null unless it is a known tensor.
  const MetaTensor* tensor() const { return std::get_if<MetaTensor>(&result); }
  std::optional<SymScalar> scalar() const;
  /// Null unless it is a known sequence or optional.
  const Container* container() const;
  /// That of a tensor or a container, or null.
  const Storage* storage() const;
};

inline Inferred exact(Result result) { return {std::move(result), Inferred::Status::Exact}; }

}  // namespace metatrace
