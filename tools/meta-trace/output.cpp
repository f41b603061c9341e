#include "commands.h"
#include "metatrace/render/reports.h"
#include "metatrace/render/terminal.h"

#include <cerrno>
#include <cstdio>
#include <sstream>

namespace metatrace::cli {

static thread_local Captured* threadCapture = nullptr;
static bool hasOutputBegun = false;

CaptureScope::CaptureScope(Captured& captured) { threadCapture = &captured; }
CaptureScope::~CaptureScope() { threadCapture = nullptr; }

void writeOutput(std::string_view text) {
  if (threadCapture) return void(threadCapture->output += text);
  hasOutputBegun = true;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    throw InputError(std::string("the output cannot be written: ") + std::strerror(errno));
}

void writeErrors(std::string_view text) {
  if (threadCapture) return void(threadCapture->errors += text);
  std::fwrite(text.data(), 1, text.size(), stderr);
}

void writeDiagnostic(std::string_view text) { writeErrors(printable(text) + "\n"); }

void warn(std::span<const std::string> warnings) {
  for (const std::string& warning : warnings) writeDiagnostic("meta-trace: warning: " + warning);
}

static void writeErrorJson(const Failure& failure) {
  if (threadCapture) threadCapture->output.clear();
  if (!threadCapture && hasOutputBegun) return;
  try {
    reportErrorJson(failure, writeOutput);
  } catch (const InputError& error) {
    writeDiagnostic(std::string("meta-trace: error: ") + error.what());
  }
}

ExitStatus reportingErrors(bool isJson, const std::function<ExitStatus()>& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    const Failure failure = failureOf(error);
    const bool isRefusal = dynamic_cast<const ShapeError*>(&error) != nullptr;
    if (isRefusal) {
      std::istringstream lines(failure.message);
      for (std::string line; std::getline(lines, line);) writeDiagnostic(line);
    } else {
      writeDiagnostic("meta-trace: error: " + failure.message);
    }
    if (isJson) writeErrorJson(failure);
    return isRefusal ? AnswerIsNo : BadUsage;
  }
}

}  // namespace metatrace::cli
