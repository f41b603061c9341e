// Writing shapes into ONNX models, for `metatrace.onnx`.

#include "metatrace/frontends/onnx.h"

#include "inference.h"
#include "interruptible.h"
#include "metatrace/graph/record_check.h"
#include "metatrace/render/dump.h"
#include "rules.h"

#include <fmt/core.h>

namespace metatrace::python {
namespace {

/// Writes to the file `output`, or else returns the bytes. The warnings come with them.
nb::typed<nb::tuple, nb::bytes, TupleOf<nb::str>> annotateOnnx(const nb::bytes& model, bool isPath,
                                                               const nb::bytes& output, bool isStrict) {
  const std::shared_ptr<const RuleTable> rules = registeredRules();
  const OnnxModel source = isPath ? OnnxModel::load(std::string(viewOf(model)), tableOf(rules))
                                  : OnnxModel::read(viewOf(model), tableOf(rules));
  if (isStrict)
    for (const RecordDifference& wrong : compareWithRecords(propagate(source.graph())))
      throw ShapeError(fmt::format("{}: the model declares {} {}, but the inferred result has {}",
                                   source.graph()->values[wrong.value].name, wrong.field, wrong.recorded,
                                   wrong.inferred));
  std::string bytes;
  const Inference inference = output.size() == 0 ? source.annotate([&](std::string_view part) { bytes += part; })
                                                 : source.annotate(std::string(viewOf(output)));
  return nb::make_tuple(nb::bytes(bytes.data(), bytes.size()), toTuple(caveats(inference), toText));
}

}  // namespace

void bindOnnx(nb::module_& module) { module.def("annotate_onnx", annotateOnnx, nb::call_guard<Interruptible>()); }

}  // namespace metatrace::python
