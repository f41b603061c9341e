#include "commands.h"
#include "metatrace/frontends/onnx.h"

namespace metatrace::cli {

ExitStatus runAnnotate(const std::string& model, const std::string& output) {
  warned(OnnxModel::load(model).annotate(output));
  return Done;
}

}  // namespace metatrace::cli
