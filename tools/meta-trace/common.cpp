#include "commands.h"
#include "metatrace/analysis/liveness.h"
#include "metatrace/frontends/model.h"
#include "metatrace/render/dump.h"

#include <cerrno>
#include <cstdio>

namespace metatrace::cli {

std::vector<InputSizes> inputSizesOf(const ModelOptions& options) {
  std::vector<InputSizes> sizes;
  sizes.reserve(options.inputs.size());
  for (const std::string& input : options.inputs) sizes.push_back(parseInputSizes(input));
  return sizes;
}

MemoryOptions memoryOptionsOf(const CountingOptions& counting) {
  const std::optional<Device> device = parseDevice(counting.device);
  if (!device && !counting.device.empty()) throw InputError("'" + counting.device + "' is no device, such as cuda:0");
  return {counting.countsSubgraphs, counting.roundsAsCuda ? kCudaRounding : 1, device};
}

Inference warned(Inference inference) {
  for (const std::string& caveat : caveats(inference)) writeDiagnostic("meta-trace: warning: " + caveat);
  return inference;
}

Inference inferModel(const ModelOptions& options) {
  const std::vector<InputSizes> sizes = inputSizesOf(options);
  return warned(propagate(loadModel(options.path), sizes));
}

void writeOutput(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    throw InputError(std::string("the output cannot be written: ") + std::strerror(errno));
}

void writeDiagnostic(std::string_view text) { std::fputs((printable(text) + "\n").c_str(), stderr); }

}  // namespace metatrace::cli
