// Which operands of an ATen operator may be on another device than the rest.

#include "devices.h"

#include <algorithm>

namespace metatrace {
namespace {

/// These copy between devices, read only an operand's metadata or its one value, or treat each operand by itself.
constexpr std::string_view kMixingOperators[] = {"as_strided_scatter",
                                                 "atleast_1d",
                                                 "atleast_2d",
                                                 "atleast_3d",
                                                 "bernoulli",
                                                 "broadcast_tensors",
                                                 "copy",
                                                 "diagonal_scatter",
                                                 "expand_as",
                                                 "fill",
                                                 "is_same_size",
                                                 "linspace",
                                                 "logspace",
                                                 "narrow",
                                                 "pad_sequence",
                                                 "reshape_as",
                                                 "resize_as",
                                                 "select_scatter",
                                                 "slice_scatter",
                                                 "to",
                                                 "type_as",
                                                 "view_as"};

/// Kernels read these on the host.
constexpr std::string_view kHostParameters[] = {"batch_sizes", "input_lengths", "target_lengths", "targets",
                                                "tensor_indices_or_sections"};

/// `aten.add_.Tensor` gives `add`.
std::string_view stemOf(std::string_view name) {
  name.remove_prefix(name.find('.') + 1);
  name = name.substr(0, name.find('.'));
  return name.ends_with('_') ? name.substr(0, name.size() - 1) : name;
}

bool mixesDevices(const Rule& rule) {
  const std::string_view stem = stemOf(rule.name);
  const bool takesManyModels = stem.starts_with("_foreach_") || stem.starts_with("_fused_ada") || stem == "_fused_sgd";
  return !rule.name.starts_with("aten.") || takesManyModels || std::ranges::count(kMixingOperators, stem) != 0;
}

bool mayStayOnHost(const Rule& rule, const Parameter& parameter, const MetaTensor& operand) {
  const bool isAdvancedIndex = parameter.hasOptionalItems;
  const bool isNumber = operand.rank() == 0 && !parameter.isList && !parameter.isMutated;
  const bool isSequenceLength = parameter.name == "lengths" && stemOf(rule.name) == "_pack_padded_sequence";
  return isAdvancedIndex || isNumber || isSequenceLength || std::ranges::count(kHostParameters, parameter.name) != 0;
}

bool areOneDevice(Device a, Device b) { return a.type == b.type && (a.index == b.index || a.index < 0 || b.index < 0); }

}  // namespace

void checkDevices(const OpCall& op, std::span<const Arg> args) {
  const Device device = op.device();
  if (device.isCpu() || device.isMeta()) return;  // Meta kernels mostly do not look.
  for (size_t i = 0; i < args.size(); ++i)
    forEachTensor(args.subspan(i, 1), [&](const MetaTensor& operand) {
      const Device own = operand.device();
      if (areOneDevice(own, device) || own.isMeta() || mixesDevices(op.rule())) return;
      if (!own.isCpu() || !mayStayOnHost(op.rule(), op.rule().schema.parameters()[i], operand))
        op.fail("the operands are on both {} and {}", device, own);
    });
}

}  // namespace metatrace
