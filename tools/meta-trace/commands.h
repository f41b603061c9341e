#pragma once

// One function for each command. Each returns the exit status, and lets the library's errors through.

#include <string>
#include <string_view>
#include <vector>

namespace metatrace {

struct Inference;

namespace cli {

enum ExitStatus : int { Done = 0, AnswerIsNo = 1, BadUsage = 2 };

/// What every command that takes a model has.
struct ModelOptions {
  std::string path;
  std::vector<std::string> inputs;
  std::string format = "text";
};

ExitStatus runDump(const ModelOptions& options, const std::string& module);
ExitStatus runCheck(const ModelOptions& options);
ExitStatus runOps(const ModelOptions& options, bool hasModel);
ExitStatus runCall();

/// Loads and propagates the model, and reports what limits the answer on standard error.
Inference inferModel(const ModelOptions& options);

/// Throws InputError if standard output cannot take it.
void writeOutput(std::string_view text);
/// A line on standard error, with control characters escaped.
void writeDiagnostic(std::string_view text);

}  // namespace cli
}  // namespace metatrace
