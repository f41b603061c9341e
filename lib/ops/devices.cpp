#include "devices.h"

namespace metatrace {
namespace {

bool mayStayOnHost(const Rule& rule, size_t position, const MetaTensor& operand) {
  const Parameter& parameter = rule.schema.parameters()[position];
  const bool isAdvancedIndex = parameter.hasOptionalItems;
  const bool isNumber = operand.rank() == 0 && !parameter.isList && !parameter.isMutated;
  return isAdvancedIndex || isNumber || (position < 64 && (rule.hostParameters >> position & 1) != 0);
}

bool areOneDevice(Device a, Device b) { return a.type == b.type && (a.index == b.index || a.index < 0 || b.index < 0); }

}  // namespace

void checkDevices(const OpCall& op, std::span<const Arg> args) {
  const Device device = op.device();
  if (device.isCpu() || device.isMeta()) return;  // Meta kernels mostly do not look.
  if (op.rule().devices == DevicePolicy::Mixed) return;
  for (size_t i = 0; i < args.size(); ++i)
    forEachTensor(args.subspan(i, 1), [&](const MetaTensor& operand) {
      const Device own = operand.device();
      if (areOneDevice(own, device) || own.isMeta()) return;
      if (!own.isCpu() || !mayStayOnHost(op.rule(), i, operand))
        op.fail("the operands are on both {} and {}", device, own);
    });
}

}  // namespace metatrace
