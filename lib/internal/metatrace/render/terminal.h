#pragma once

// What the program prints beside the reports.

#include "metatrace/formats/sink.h"

#include <cstdint>
#include <span>
#include <string>

namespace metatrace {

/// Escapes control characters and bytes that are not UTF-8, so that users' text cannot steer a terminal.
std::string printable(std::string_view text);

/// `42%  1.50 GiB of 3.57 GiB`.
std::string progressText(int64_t done, int64_t total);

/// What a command gave for one of several models.
struct ModelOutcome {
  std::string path;
  int status = 0;
  std::string output;
  std::string errors;
};

/// Each output is JSON, or empty.
void reportOutcomesJson(std::span<const ModelOutcome> outcomes, const Sink& sink);

}  // namespace metatrace
