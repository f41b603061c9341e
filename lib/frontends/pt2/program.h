#pragma once

// An exported program's JSON, as `torch/_export/serde/schema.py` defines it.

#include "metatrace/graph/graph.h"

namespace metatrace::pt2 {

/// How many readable bytes must follow each text.
constexpr size_t kJsonPadding = 64;

struct ProgramFiles {
  std::string_view model;
  std::optional<std::string_view> weightsConfig;
  std::optional<std::string_view> constantsConfig;
  /// The size of a member, by its path inside the archive's folder, or 0 if it is absent.
  std::function<uint64_t(std::string_view path)> sizeOfMember;
};

/// Throws InputError.
std::shared_ptr<const Graph> readProgram(const ProgramFiles& files, const RuleTable& rules);

}  // namespace metatrace::pt2
