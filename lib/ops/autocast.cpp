#include "autocast.h"

#include "autocast_policy.h"
#include "metatrace/tensor/modes.h"
#include "operands.h"

namespace metatrace {
namespace {

/// Autocast for one type of device. It leaves alone tensors that are elsewhere, are not floating, or are float64.
class Autocast {
public:
  Autocast(DeviceType device, DType lower, ShapeEnv& env, ArgArena& arena)
      : device_(device), lower_(lower), env_(env), arena_(arena) {}

  std::span<const Arg> apply(const Rule& rule, std::span<const Arg> args) {
    bool hasEligible = false;
    bool hasReduced = false;
    forEachTensor(args, [&](const MetaTensor& tensor) {
      hasEligible |= isEligible(tensor);
      hasReduced |= isEligible(tensor) && tensor.dtype() != DType::Float32;
    });
    if (!hasEligible) return args;

    std::vector<Result> noResults;
    OpCall op(rule, env_, args, noResults);
    const CastPolicy policy = castPolicy(op, device_);
    if (policy == CastPolicy::Unknown || (policy == CastPolicy::WidensInside && hasReduced))
      op.unsupported("autocast changes dtypes between its steps");
    switch (policy) {
    case CastPolicy::Lower: return cast(args, lower_);
    case CastPolicy::Float32: return cast(args, DType::Float32);
    case CastPolicy::Float32Result: return withFloat32Result(op, args);
    case CastPolicy::Widest: return cast(args, widest(op, args));
    case CastPolicy::Refused: op.fail("it is unsafe to autocast");
    default: return args;
    }
  }

private:
  bool isEligible(const MetaTensor& tensor) const {
    return tensor.device().type == device_ && isFloating(tensor.dtype()) && tensor.dtype() != DType::Float64;
  }

  DType widest(OpCall& op, std::span<const Arg> args) const {
    DType dtype = lower_;
    forEachTensor(args, [&](const MetaTensor& tensor) {
      if (!isEligible(tensor) || dtype == DType::Float32) return;
      op.require(tensor.dtype() == DType::Float32 || tensor.dtype() == lower_, "autocast to {} cannot promote {}",
                 lower_, tensor.dtype());
      dtype = tensor.dtype();
    });
    return dtype;
  }

  MetaTensor cast(const MetaTensor& tensor, DType dtype) {
    return denseTensor(env_, tensor.sizes(), preservedStrides(env_, tensor), dtype, tensor.device(),
                       tensor.requiresGrad() && currentModes().isGradEnabled);
  }

  std::span<const Arg> cast(std::span<const Arg> args, DType dtype) {
    const std::span<Arg> casts = copy(args);
    for (Arg& arg : casts) {
      if (arg.isList())
        arg = Arg::ofList(cast(arg.list(), dtype));
      else if (arg.isTensor() && isEligible(arg.tensor()) && arg.tensor().dtype() != dtype)
        arg = Arg(arena_.save(cast(arg.tensor(), dtype)));
    }
    return casts;
  }

  std::span<const Arg> withFloat32Result(OpCall& op, std::span<const Arg> args) {
    if (!op.isNone("dtype")) return args;
    const std::span<Arg> changed = copy(args);
    changed[op.rule().schema.find("dtype").value()] = Arg(DType::Float32);
    return changed;
  }

  std::span<Arg> copy(std::span<const Arg> args) {
    const std::span<Arg> copied = arena_.allocate(args.size());
    std::copy(args.begin(), args.end(), copied.begin());
    return copied;
  }

  DeviceType device_;
  DType lower_;
  ShapeEnv& env_;
  ArgArena& arena_;
};

}  // namespace

std::span<const Arg> applyAutocast(const Rule& rule, ShapeEnv& env, std::span<const Arg> args, ArgArena& arena) {
  const Modes& modes = currentModes();
  if (!modes.cudaAutocast && !modes.cpuAutocast) [[likely]]
    return args;
  if (modes.cudaAutocast) args = Autocast(DeviceType::Cuda, *modes.cudaAutocast, env, arena).apply(rule, args);
  if (modes.cpuAutocast) args = Autocast(DeviceType::Cpu, *modes.cpuAutocast, env, arena).apply(rule, args);
  return args;
}

}  // namespace metatrace
