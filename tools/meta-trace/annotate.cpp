#include "commands.h"
#include "metatrace/frontends/onnx.h"

namespace metatrace::cli {

ExitStatus runAnnotate(const std::string& model, const std::string& output) {
  const OnnxModel source = OnnxModel::load(model);
  for (const std::string& warning : source.annotate(warned(propagate(source.graph())), output))
    writeDiagnostic("meta-trace: warning: " + warning);
  return Done;
}

}  // namespace metatrace::cli
