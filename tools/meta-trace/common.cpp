#include "commands.h"
#include "metatrace/frontends/model.h"
#include "metatrace/render/dump.h"

#include <cerrno>
#include <cstdio>

namespace metatrace::cli {

Inference inferModel(const ModelOptions& options) {
  std::vector<InputSizes> sizes;
  sizes.reserve(options.inputs.size());
  for (const std::string& input : options.inputs) sizes.push_back(parseInputSizes(input));
  Inference inference = propagate(loadModel(options.path), sizes);
  for (const std::string& caveat : caveats(inference)) writeDiagnostic("meta-trace: warning: " + caveat);
  return inference;
}

void writeOutput(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    throw InputError(std::string("the output cannot be written: ") + std::strerror(errno));
}

void writeDiagnostic(std::string_view text) { std::fputs((printable(text) + "\n").c_str(), stderr); }

}  // namespace metatrace::cli
