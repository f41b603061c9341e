#include "commands.h"
#include "metatrace/render/terminal.h"

#include <cerrno>
#include <cstdio>
#include <sstream>

namespace metatrace::cli {

static thread_local Captured* threadCapture = nullptr;

CaptureScope::CaptureScope(Captured& captured) { threadCapture = &captured; }
CaptureScope::~CaptureScope() { threadCapture = nullptr; }

void writeOutput(std::string_view text) {
  if (threadCapture) return void(threadCapture->output += text);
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

ExitStatus reportingErrors(const std::function<ExitStatus()>& work) {
  try {
    return work();
  } catch (const ShapeError& error) {
    std::istringstream lines(error.what());
    for (std::string line; std::getline(lines, line);) writeDiagnostic(line);
    return AnswerIsNo;
  } catch (const std::bad_alloc&) {
    writeDiagnostic("meta-trace: error: out of memory");
  } catch (const std::exception& error) {
    writeDiagnostic(std::string("meta-trace: error: ") + error.what());
  }
  return BadUsage;
}

}  // namespace metatrace::cli
